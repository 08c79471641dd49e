//! What one collector has yet to hear of one neighbor's routes, before or after policy.

use bytes::BytesMut;
use ipnet::IpNet;

use crate::rib::{Path, PathChange, PathChangeKind, Rejection, Rib, Source};
use crate::store::{Interned, PrefixSet};
use crate::types::{Family, NeighborId, PerFamily, Slice};
use crate::wire::Codec;
use crate::wire::bmp::View;

/// Like an Adj-RIB-Out, it is bits that are encoded late. So it is bounded by the table however
/// slow the collector is, and only the last change of a prefix is sent.
pub(super) struct Stream {
    pub view: View,
    /// Both hold only prefixes to which the neighbor has a path, so their ids stay valid.
    changed: PrefixSet,
    sent: PrefixSet,
    /// These were sent. They go first, since one may have been announced again.
    withdrawn: PerFamily<Vec<IpNet>>,
}

impl Stream {
    pub fn new(view: View, received: &PrefixSet) -> Stream {
        let (sent, withdrawn) = Default::default();
        Stream { view, changed: received.clone(), sent, withdrawn }
    }

    pub fn follow(&mut self, &PathChange { id, prefix, kind, .. }: &PathChange) {
        match kind {
            PathChangeKind::Reimported if self.view == View::PrePolicy => {}
            PathChangeKind::Announced | PathChangeKind::Reimported => _ = self.changed.insert(id),
            PathChangeKind::Removed => {
                self.changed.remove(id);
                if self.sent.remove(id) {
                    self.withdrawn[Family::of(&prefix)].push(prefix);
                }
            }
        }
    }

    pub fn is_up_to_date(&self) -> bool {
        self.changed.is_empty() && self.withdrawn.0.iter().all(Vec::is_empty)
    }

    /// Encodes a slice of the changes as UPDATEs.
    pub fn take_updates(&mut self, neighbor: NeighborId, rib: &Rib, slice: &mut Slice) -> BytesMut {
        let mut out = BytesMut::new();
        for family in Family::ALL {
            let waiting = &mut self.withdrawn[family];
            let taken = Vec::from_iter(std::iter::from_fn(|| {
                waiting.last().and_then(|_| slice.next()).and_then(|()| waiting.pop())
            }));
            Codec::default().withdraw(&mut out, family, &taken);
            if !waiting.is_empty() {
                return out;
            }
            waiting.shrink_to_fit();
        }
        let mut announced = Vec::new();
        while !self.changed.is_empty()
            && slice.next().is_some()
            && let Some(id) = self.changed.pop()
        {
            let prefix = rib.table().prefixes()[id];
            let path = rib.table().path(id, Source::Neighbor(neighbor));
            let Some(path) = path.filter(|_| rib.adj_in(neighbor).is_current(id)) else { continue };
            match (self.view, &path.next_hop) {
                // Another change follows, once the policy has run.
                (View::PostPolicy, Err(Rejection::Unimported)) => {}
                (View::PostPolicy, Err(_)) => {
                    if self.sent.remove(id) {
                        self.withdrawn[Family::of(&prefix)].push(prefix);
                    }
                }
                _ => {
                    self.sent.insert(id);
                    announced.push((path, prefix));
                }
            }
        }
        let is_alike = |a: &(&Interned<Path>, IpNet), b: &(&Interned<Path>, IpNet)| {
            a.0 == b.0 && Family::of(&a.1) == Family::of(&b.1)
        };
        for run in announced.chunk_by(is_alike) {
            self.announce(&mut out, run[0].0, &Vec::from_iter(run.iter().map(|it| it.1)));
        }
        out
    }

    fn announce(&self, out: &mut BytesMut, path: &Path, prefixes: &[IpNet]) {
        let attributes =
            if self.view == View::PrePolicy { &path.received } else { path.attributes() };
        let family = Family::of(&prefixes[0]);
        // Only iBGP's form has a LOCAL_PREF. Only attributes that need an extended message get one.
        let internal = attributes.local_pref.is_some();
        let fits = [false, true].into_iter().any(|sends_extended| {
            let codec = Codec { internal, sends_extended, ..Codec::default() };
            codec.announce(out, family, attributes, path.received_next_hop, prefixes).is_ok()
        });
        if !fits {
            Codec::default().withdraw(out, family, prefixes);
        }
    }
}
