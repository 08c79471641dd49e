//! One tier's choice for each flow: which of the switches above to cross.
//!
//! Those switches are the *colors*. A *vertex* is all the cables by which flows leave a switch below,
//! or all by which they come to it, and a flow needs room in its color at each of its vertices.
//!
//! Say that a flow goes from leaf1, where only spine1 has room, to leaf2, where only spine2 has. It
//! takes spine1, and the flow that came to leaf2 by spine1 moves to spine2. That may displace another
//! at its own first leaf, which moves to spine1, and so on. In an intact fabric such a *chain* always
//! ends at a free cable (König's theorem on coloring the edges of a bipartite graph). With dead
//! cables it may not, and other pairs of colors are tried.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A load as a part of a cable's speed.
pub type Level = u64;
pub const FULL: Level = 1_000_000;

pub type CableId = usize;
pub type Color = usize;

/// Its two switches, and in the lower of two tiers also its two pods.
const MOST_VERTICES: usize = 4;
/// The pairs of colors that are tried for one flow, by [`Limit`].
const STRICT_TRIES: usize = 8;
const LOOSE_TRIES: usize = 256;
/// How often a plan is made again after it has had to give up on its limits.
const MOST_ROUNDS: usize = 4;

pub fn level(megabits: u64, speed: u64) -> Level {
    megabits * FULL / speed
}

/// By color, its cables that work.
pub type Vertex = Vec<Vec<CableId>>;

pub struct Demand {
    pub megabits: u64,
    pub job: usize,
    pub vertices: Vec<usize>,
    /// The colors that lead nowhere, although each vertex has them.
    pub excluded: Vec<Color>,
    /// Where it is now. Any cable here may be dead, or of another vertex.
    pub before: Option<Placement>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub color: Color,
    /// One for each of the demand's vertices.
    pub cables: [Option<CableId>; MOST_VERTICES],
}

/// How full a cable may get.
#[derive(Clone, Copy)]
enum Limit {
    /// As full as some cable of its vertex has to be in any plan.
    Strict,
    /// As full as slows none of the jobs on it any further.
    Loose,
}

#[derive(Clone, Default)]
struct Cable {
    megabits: u64,
    demands: Vec<usize>,
}

pub struct Coloring<'a> {
    speeds: &'a [u64],
    vertices: &'a [Vertex],
    demands: &'a [Demand],
    /// For each vertex, and for each job, the level that it cannot do without.
    floors: Vec<Level>,
    job_levels: &'a mut [Level],
    cables: Vec<Cable>,
    placements: Vec<Option<Placement>>,
    /// The latest chain that has moved each demand, which no chain does twice.
    moved_in: Vec<usize>,
    chains: usize,
}

impl<'a> Coloring<'a> {
    /// `job_levels` are raised to what each job has to bear.
    pub fn new(
        speeds: &'a [u64],
        vertices: &'a [Vertex],
        demands: &'a [Demand],
        job_levels: &'a mut [Level],
    ) -> Self {
        let mut coloring = Coloring {
            speeds,
            vertices,
            demands,
            floors: Vec::new(),
            job_levels,
            cables: Vec::new(),
            placements: Vec::new(),
            moved_in: vec![0; demands.len()],
            chains: 0,
        };
        let possible =
            Vec::from_iter(demands.iter().filter(|it| coloring.colors(it).next().is_some()));
        let mut sizes = vec![Vec::new(); vertices.len()];
        for demand in &possible {
            demand.vertices.iter().for_each(|&vertex| sizes[vertex].push(demand.megabits));
        }
        let speeds_of =
            |vertex: &Vertex| Vec::from_iter(vertex.iter().flatten().map(|&it| speeds[it]));
        coloring.floors =
            vertices.iter().zip(&sizes).map(|(it, sizes)| floor(&speeds_of(it), sizes)).collect();
        for demand in possible {
            for &vertex in &demand.vertices {
                coloring.raise(demand.job, coloring.floors[vertex]);
            }
        }
        coloring
    }

    /// No plan keeps every cable below this.
    pub fn bound(&self) -> Level {
        self.floors.iter().copied().fold(FULL, Level::max)
    }

    /// `None` for a demand that no color can carry.
    pub fn solve(mut self) -> Vec<Option<Placement>> {
        // Moves that were made for a limit which was then given up have gained nothing.
        for _ in 0..MOST_ROUNDS {
            let has_kept_limits = self.place_all();
            if has_kept_limits || self.demands.iter().all(|it| it.before.is_none()) {
                break;
            }
        }
        self.placements
    }

    fn place_all(&mut self) -> bool {
        self.cables = vec![Cable::default(); self.speeds.len()];
        self.placements = vec![None; self.demands.len()];
        let mut waiting = Vec::from_iter(0..self.demands.len());
        waiting.retain(|&id| !self.keep(id));
        waiting.sort_by_key(|&id| Reverse(self.demands[id].megabits));
        let mut has_kept_limits = true;
        for id in waiting {
            let is_placed = self.place_directly(id, Limit::Strict)
                || self.place_by_chain(id, Limit::Strict)
                || self.place_directly(id, Limit::Loose)
                || self.place_by_chain(id, Limit::Loose);
            has_kept_limits &= is_placed || !self.overload(id);
        }
        has_kept_limits
    }

    /// Leaves a demand on the very cables that it is on, if those work and have room.
    fn keep(&mut self, id: usize) -> bool {
        let (demand, before) = (&self.demands[id], self.demands[id].before);
        let is_as_before = |it: &Placement| {
            let own = it.cables.iter().zip(before.iter().flat_map(|it| it.cables));
            own.take(2).all(|(new, old)| old.is_none_or(|old| *new == Some(old)))
        };
        let color = before.map(|it| it.color).filter(|&it| self.allows(demand, it));
        let placement = color.and_then(|color| self.placement_in(id, color, Some(Limit::Loose)));
        placement.filter(is_as_before).inspect(|&it| self.set(id, Some(it))).is_some()
    }

    fn place_directly(&mut self, id: usize, limit: Limit) -> bool {
        self.emptiest(id, Some(limit)).inspect(|&it| self.set(id, Some(it))).is_some()
    }

    /// Gives up on the limits. Returns false if the demand has no color at all.
    fn overload(&mut self, id: usize) -> bool {
        let Some(placement) = self.emptiest(id, None) else { return false };
        self.set(id, Some(placement));
        for cable in placement.cables.into_iter().flatten() {
            let level = level(self.cables[cable].megabits, self.speeds[cable]);
            for other in self.cables[cable].demands.clone() {
                self.raise(self.demands[other].job, level);
            }
        }
        true
    }

    fn raise(&mut self, job: usize, level: Level) {
        self.job_levels[job] = self.job_levels[job].max(level);
    }

    /// Takes the chain that moves the fewest demands from where they were. For the strict limit no
    /// demand is worth moving, since its job would be no faster.
    fn place_by_chain(&mut self, id: usize, limit: Limit) -> bool {
        let (tries, mut most_moves) = match limit {
            Limit::Strict => (STRICT_TRIES, 0),
            Limit::Loose => (LOOSE_TRIES, usize::MAX),
        };
        let mut best = None;
        for pair in self.pairs(id, limit, tries) {
            let mut undo = Vec::new();
            let moves = self.run_chain(id, pair, limit, most_moves, &mut undo);
            if moves == Some(0) {
                return true;
            }
            undo.into_iter().rev().for_each(|(id, placement)| self.set(id, placement));
            if let Some(moves) = moves {
                (best, most_moves) = (Some(pair), moves - 1);
            }
        }
        best.is_some_and(|pair| {
            self.run_chain(id, pair, limit, usize::MAX, &mut Vec::new()).is_some()
        })
    }

    /// A color for the demand, and one that has room where that has none. The likeliest come first.
    fn pairs(&self, id: usize, limit: Limit, most: usize) -> Vec<[Color; 2]> {
        let demand = &self.demands[id];
        let has_room = |slot, color| self.cable_for(id, slot, color, Some(limit)).is_some();
        let full =
            |color| Vec::from_iter((0..demand.vertices.len()).filter(|&it| !has_room(it, color)));
        let mut firsts = Vec::from_iter(self.colors(demand).map(|color| (color, full(color))));
        firsts.sort_by_key(|(_, full)| (full.iter().filter(|&&slot| slot < 2).count(), full.len()));
        let with_room = |slot: usize| {
            Vec::from_iter(
                (0..self.vertices[demand.vertices[slot]].len()).filter(|&it| has_room(slot, it)),
            )
        };
        let seconds = Vec::from_iter((0..demand.vertices.len()).map(with_room));
        let pairs = firsts.iter().flat_map(|(first, full)| {
            full.first()
                .into_iter()
                .flat_map(|&slot| &seconds[slot])
                .map(|&second| [*first, second])
        });
        pairs.take(most).collect()
    }

    /// Puts the demand in the first color, and whatever is in its way in the other. Returns how many
    /// that takes from where they were, or `None` at a dead end.
    fn run_chain(
        &mut self,
        id: usize,
        pair: [Color; 2],
        limit: Limit,
        most_moves: usize,
        undo: &mut Vec<(usize, Option<Placement>)>,
    ) -> Option<usize> {
        self.chains += 1;
        let (mut waiting, mut moves) = (vec![(id, pair)], 0);
        while let Some((id, [color, other])) = waiting.pop() {
            self.moved_in[id] = self.chains;
            for slot in 0..self.demands[id].vertices.len() {
                while self.cable_for(id, slot, color, Some(limit)).is_none() {
                    let displaced =
                        self.easiest_to_move(self.demands[id].vertices[slot], color, other)?;
                    moves += usize::from(self.is_at_home(displaced));
                    if moves > most_moves {
                        return None;
                    }
                    undo.push((displaced, self.placements[displaced]));
                    self.set(displaced, None);
                    waiting.push((displaced, [other, color]));
                }
            }
            undo.push((id, None));
            self.set(id, self.placement_in(id, color, Some(limit)));
        }
        Some(moves)
    }

    fn easiest_to_move(&self, vertex: usize, from: Color, to: Color) -> Option<usize> {
        let present = self.vertices[vertex][from].iter().flat_map(|&it| &self.cables[it].demands);
        let movable = present
            .copied()
            .filter(|&it| self.moved_in[it] != self.chains && self.allows(&self.demands[it], to));
        movable.min_by_key(|&it| (self.is_at_home(it), it))
    }

    fn is_at_home(&self, id: usize) -> bool {
        self.demands[id]
            .before
            .zip(self.placements[id])
            .is_some_and(|(old, new)| old.color == new.color)
    }

    fn colors(&self, demand: &Demand) -> impl Iterator<Item = Color> {
        (0..self.vertices[demand.vertices[0]].len()).filter(|&color| self.allows(demand, color))
    }

    fn allows(&self, demand: &Demand, color: Color) -> bool {
        let has_cables =
            |&vertex: &usize| self.vertices[vertex].get(color).is_some_and(|it| !it.is_empty());
        demand.vertices.iter().all(has_cables) && !demand.excluded.contains(&color)
    }

    /// The placement whose fullest cable is the least full. Of equals, it stays in its color.
    fn emptiest(&self, id: usize, limit: Option<Limit>) -> Option<Placement> {
        let demand = &self.demands[id];
        let rank = |it: &Placement| {
            let levels = it.cables.into_iter().flatten().map(|cable| self.level_with(cable, id));
            let is_moved = demand.before.is_none_or(|before| before.color != it.color);
            (levels.clone().fold(FULL, Level::max), is_moved, levels.sum::<Level>())
        };
        self.colors(demand).filter_map(|color| self.placement_in(id, color, limit)).min_by_key(rank)
    }

    fn placement_in(&self, id: usize, color: Color, limit: Option<Limit>) -> Option<Placement> {
        let mut cables = [None; MOST_VERTICES];
        for (slot, cable) in cables.iter_mut().enumerate().take(self.demands[id].vertices.len()) {
            *cable = Some(self.cable_for(id, slot, color, limit)?);
        }
        Some(Placement { color, cables })
    }

    /// Of the parallel cables at one of the demand's vertices: the one that it is on, or else the emptiest.
    fn cable_for(
        &self,
        id: usize,
        slot: usize,
        color: Color,
        limit: Option<Limit>,
    ) -> Option<CableId> {
        let demand = &self.demands[id];
        let vertex = demand.vertices[slot];
        let fits = |&cable: &CableId| {
            let level = self.level_with(cable, id);
            let bears = |&it: &usize| level <= self.job_levels[self.demands[it].job];
            match limit {
                Some(Limit::Strict) => level <= self.floors[vertex],
                Some(Limit::Loose) => bears(&id) && self.cables[cable].demands.iter().all(bears),
                None => true,
            }
        };
        let own = demand.before.and_then(|it| it.cables[slot]).filter(|_| limit.is_some());
        let fitting = self.vertices[vertex][color].iter().copied().filter(fits);
        fitting.min_by_key(|&cable| (Some(cable) != own, self.level_with(cable, id)))
    }

    fn level_with(&self, cable: CableId, id: usize) -> Level {
        level(self.cables[cable].megabits + self.demands[id].megabits, self.speeds[cable])
    }

    fn set(&mut self, id: usize, placement: Option<Placement>) {
        let megabits = self.demands[id].megabits;
        let old = std::mem::replace(&mut self.placements[id], placement);
        for cable in old.into_iter().flat_map(|it| it.cables).flatten() {
            self.cables[cable].megabits -= megabits;
            self.cables[cable].demands.retain(|&other| other != id);
        }
        for cable in placement.into_iter().flat_map(|it| it.cables).flatten() {
            self.cables[cable].megabits += megabits;
            self.cables[cable].demands.push(id);
        }
    }
}

/// A level that some cable reaches however demands of these sizes are spread over cables of these
/// speeds. For equal sizes it is the least such.
fn floor(speeds: &[u64], sizes: &[u64]) -> Level {
    let (Some(&smallest), Some(&largest), Some(&fastest)) =
        (sizes.iter().min(), sizes.iter().max(), speeds.iter().max())
    else {
        return FULL;
    };
    let mut next = BinaryHeap::from_iter(
        speeds.iter().map(|&speed| Reverse((level(smallest, speed), speed, 1))),
    );
    let mut by_count = 0;
    for _ in sizes {
        let Reverse((reached, speed, count)) = next.pop().expect("each that is taken is put back");
        by_count = reached;
        next.push(Reverse((level((count + 1) * smallest, speed), speed, count + 1)));
    }
    let by_sum = level(sizes.iter().sum(), speeds.iter().sum());
    FULL.max(by_count).max(by_sum).max(level(largest, fastest))
}
