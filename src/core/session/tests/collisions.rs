//! Both ends dial at once.

use std::collections::HashSet;

use super::*;

/// Tries every order in which the ends can learn of the two connections and their messages, with
/// the clock standing still. Returns the ends whose dial survived in some order.
fn every_order(adjust: impl Fn(usize, &mut Settings)) -> HashSet<usize> {
    let mut survivors = HashSet::new();
    let mut seen = HashSet::new();
    let mut pending = vec![Vec::<Step>::new()];
    while let Some(order) = pending.pop() {
        // An end's state follows from its own steps, so other interleavings add nothing.
        let mut by_end = order.clone();
        by_end.sort_by_key(|step| step.end);
        if !seen.insert(by_end) {
            continue;
        }
        let mut pair = Pair::new(&adjust);
        order.iter().for_each(|&step| pair.take(step));
        let steps = pair.possible_steps();
        pending.extend(steps.iter().map(|&step| [&order[..], &[step]].concat()));
        if steps.is_empty() {
            let open: Vec<_> = pair.pipes.iter().filter(|pipe| pipe.closed != [true; 2]).collect();
            assert_eq!((pair.states(), open.len()), ([State::Established; 2], 1), "{order:?}");
            assert_eq!([pair.downs(0), pair.downs(1)], [[], []], "{order:?}");
            survivors.insert(open[0].dialer);
        }
    }
    survivors
}

#[test]
fn every_order_gives_one_session_at_once() {
    assert_eq!(every_order(|_, _| {}), HashSet::from([0, 1]));
    every_order(|_, settings| settings.capabilities.graceful_restart = None);
    every_order(|_, settings| settings.router_id = RouterId([1, 1, 1, 1].into()));
}

/// The end whose dial survives when both connections get as far as their OPENs.
fn winner(adjust: impl Fn(usize, &mut Settings)) -> usize {
    let mut pair = Pair::new(adjust);
    pair.possible_steps().into_iter().for_each(|step| pair.take(step));
    pair.advance(Duration::ZERO);
    let key = pair.key(0);
    pair.pipe(0, key).dialer
}

#[test]
fn the_higher_identifier_keeps_its_connection_and_then_the_higher_asn() {
    let id = |last| RouterId([10, 0, 0, last].into());
    assert_eq!(winner(|_, _| {}), 1);
    assert_eq!(winner(|end, settings| settings.router_id = id(9 - end as u8)), 0);
    assert_eq!(winner(|_, settings| settings.router_id = id(1)), 1);
    assert_eq!(winner(|end, it| (it.router_id, it.asn) = (id(1), Asn(9 - end as u32))), 0);
}

#[test]
fn a_connection_that_stays_silent_delays_the_other_by_a_second_at_most() {
    let mut pair = Pair::new(|end, settings| settings.passive = end == 1);
    pair.ends[0].accept(pair.now).unwrap();
    while let Some(&step) = pair.possible_steps().first() {
        pair.take(step);
    }
    assert_eq!(pair.states(), [State::OpenConfirm; 2]);
    pair.ends[0].tick(pair.now + ms(1000));
    let (key, _) = pair.ends[0].established().unwrap();
    assert_eq!(pair.ends[0].output(key).len(), 19, "one KEEPALIVE");
}

/// End 1 starts afresh, and its old connection is never closed.
fn reboot(pair: &mut Pair) {
    pair.pipes.iter_mut().for_each(|pipe| pipe.closed = [true; 2]);
    pair.ends[1] = Session::new(pair.ends[1].settings.clone(), 2, 7);
    pair.ends[1].start(pair.now);
}

#[test]
fn a_restarted_neighbor_replaces_its_old_session_gracefully() {
    for passive in 0..2 {
        let mut pair = Pair::up(|end, settings| settings.passive = end == passive);
        pair.ends[1].settings.passive = false;
        reboot(&mut pair);
        pair.advance(Duration::ZERO);
        assert_eq!(pair.downs(0), [(pair.now, Cause::Replaced, true)]);
        assert!(matches!(pair.news[0][1].1, Event::Established(..)));
        assert_eq!(pair.states(), [State::Established; 2]);
    }
}

#[test]
fn without_graceful_restart_a_new_connection_leaves_the_session_alone() {
    let mut pair = Pair::up(|_, settings| settings.capabilities.graceful_restart = None);
    reboot(&mut pair);
    pair.advance(ms(1000));
    assert_eq!((pair.ends[0].state(), &pair.news[0]), (State::Established, &vec![]));
}

#[test]
fn a_stream_of_silent_connections_disturbs_nothing_and_piles_up_nowhere() {
    let mut pair = Pair::up(|_, _| {});
    for _ in 0..100 {
        let key = pair.ends[0].accept(pair.now);
        pair.pipes.push(Pipe { keys: [key, None], closed: [true; 2], ..Pipe::default() });
        pair.advance(ms(100));
        assert_eq!(pair.ends[0].connections.len(), 2);
    }
    pair.advance(ms(10_000));
    assert_eq!((pair.ends[0].connections.len(), &pair.news[0]), (1, &vec![]));
}
