//! The thread that follows the flags which a switchdev driver puts on our routes.

use std::os::fd::AsFd;

use fabric_core::fib::backend::Place;
use fabric_core::speaker::event::{Event, Offload};
use ipnet::IpNet;
use tokio::io::Interest;
use tokio::sync::mpsc::{self, Sender};

use crate::daemon::input::{Input, spawn_async_thread};
use crate::linux::netlink::message::Message;
use crate::linux::netlink::route::{self, Route, Selection};
use crate::linux::netlink::{Heard, Netlink};
use crate::linux::readiness;

/// Routes in one event, which the speaker takes in one turn.
const CHUNK: usize = 1024;

pub struct Offloads {
    pub place: Place,
    readings: Sender<()>,
}

impl Offloads {
    pub fn start(place: Place, inputs: Sender<Input>) -> anyhow::Result<Offloads> {
        let mut requests = Netlink::open()?;
        let groups = [libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV6_ROUTE];
        let mut notifications = Netlink::listen(&groups, requests.id())?;
        let descriptor = notifications.as_fd().try_clone_to_owned()?;
        let (readings, mut orders) = mpsc::channel(1);
        spawn_async_thread("offloads", inputs, async move |to: &Sender<Input>| {
            let news = readiness::watch(descriptor)?;
            loop {
                let (routes, is_reading) = tokio::select! {
                    order = orders.recv() => {
                        let Some(()) = order else { return Ok(()) };
                        let ours = Selection::Protocol(place.protocol);
                        (route::dump(&mut requests, ours, |it, _| offload(it, place)).unwrap_or_default(), true)
                    }
                    ready = news.ready(Interest::READABLE | Interest::ERROR) => {
                        let (mut ready, mut routes) = (ready?, Vec::new());
                        let note = |message: Message| {
                            let route = route::parse(message.payload).filter(|_| message.kind == libc::RTM_NEWROUTE);
                            routes.extend(route.and_then(|it| offload(it, place)).filter(|it| it.1 != Offload::NotYet));
                        };
                        // What an overrun loses is found by the next reading.
                        if let Ok(Heard::Nothing) = notifications.take(note) {
                            ready.clear_ready();
                        }
                        (routes, false)
                    }
                };
                // A reading is answered even if it has found nothing, so that another can follow.
                let nothing = (is_reading && routes.is_empty()).then_some(&[][..]);
                for routes in routes.chunks(CHUNK).chain(nothing).map(<[_]>::to_vec) {
                    _ = to.send(Input::Event(Event::Offloads { routes, is_reading })).await;
                }
            }
        })?;
        Ok(Offloads { place, readings })
    }

    pub fn read(&self) {
        // If the channel is full, a reading is about to begin.
        _ = self.readings.try_send(());
    }
}

fn offload(route: Route, place: Place) -> Option<(IpNet, Offload)> {
    let offload = match route {
        Route { has_failed_offload: true, .. } => Offload::Failed,
        Route { is_offloaded: true, .. } => Offload::Done,
        _ => Offload::NotYet,
    };
    (route.place == place).then_some((route.prefix, offload))
}
