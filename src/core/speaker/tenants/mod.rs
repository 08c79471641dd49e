//! Tenants: the VRFs, the EVPN table, and what passes between them.
//!
//! ```text
//!  a tenant's routers ◄─► its VRF's RIB ◄─► overlay ◄─► EVPN table ◄─► the fabric
//!                              │               ▲
//!                              ▼               └── whether the main RIB has a route to each VTEP
//!                     the FIB, which all share
//! ```
//!
//! A tenant's route names only a VTEP, and Linux routes the VXLAN packet to that by the main table.
//! So a link that fails in the fabric changes nothing here, however many tenants there are.

mod devices;
mod overlay;
mod vrf;
mod vteps;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ipnet::IpNet;
use slab::Slab;

use self::devices::Devices;
pub use self::overlay::OVERLAY;
use self::overlay::{NotImported, Remote};
pub use self::vrf::Vrf;
use self::vteps::Vteps;
use super::chip::Chip;
use super::instance::Instance;
use crate::evpn;
use crate::fib::{Fib, Table, VrfTable};
use crate::fpm::VrfDevice;
use crate::nexthop::{Installation, NextHopSets, Port, Ports};
use crate::rib::Rib;
use crate::settings::{Config, MAIN_TABLE};
use crate::types::{Family, IfIndex, NeighborId, Pace, Time};
use crate::wire::RouteKey;

/// A VRF's slot, which is used again once it is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VrfId(u16);

/// Which RIB has a neighbor's routes, and what that calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attachment {
    /// `None` for the main one.
    pub vrf: Option<VrfId>,
    pub id: NeighborId,
}

/// Whose a port is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Fabric,
    Tenant(VrfId),
    /// It is in a VRF that has no routes of ours, such as the management VRF.
    Nobody,
}

pub struct Tenants {
    config: Arc<Config>,
    pace: Pace,
    sets: NextHopSets,
    vrfs: Slab<Vrf>,
    by_table: BTreeMap<u32, VrfId>,
    by_vni: BTreeMap<u32, VrfId>,
    devices: Devices,
    pub unowned_ports: Ports,
    pub evpn: evpn::Table,
    /// The VRF that has each EVPN route, by its id.
    imported: Vec<Option<VrfId>>,
    vteps: Vteps,
    /// After our restart, the kernel's routes stay as they are until the tables are in.
    is_holding: bool,
    /// A config of this run has spoken of VRFs or EVPN. Otherwise every port is taken for the
    /// fabric's, whatever its table.
    knows_vrfs: bool,
    /// The VRFs take turns from this one on.
    next_turn: usize,
    woken: Vec<NeighborId>,
}

/// EVPN routes of one family that go into one VRF with one path.
struct Batch {
    vrf: VrfId,
    path: Rc<evpn::Path>,
    remote: Remote,
    routes: Vec<(evpn::RouteId, IpNet)>,
}

impl std::ops::Index<VrfId> for Tenants {
    type Output = Vrf;

    fn index(&self, id: VrfId) -> &Vrf {
        &self.vrfs[id.0.into()]
    }
}

impl std::ops::IndexMut<VrfId> for Tenants {
    fn index_mut(&mut self, id: VrfId) -> &mut Vrf {
        &mut self.vrfs[id.0.into()]
    }
}

/// The VRF that takes a route. Each has a VNI of its own, so there is at most one.
fn destination(
    key: &RouteKey,
    path: &evpn::Path,
    by_vni: &BTreeMap<u32, VrfId>,
    vrfs: &Slab<Vrf>,
) -> Result<(VrfId, IpNet, Remote), NotImported> {
    path.from.as_ref().ok_or(NotImported::Own)?;
    let prefix = key.prefix().ok_or(NotImported::OtherType)?;
    let vni = path.details.plain_vni().ok_or(NotImported::OverlayIndex)?;
    let &id = by_vni.get(&vni).ok_or(NotImported::NoVrf)?;
    let settings = vrfs[id.0.into()].settings.evpn.as_ref().ok_or(NotImported::NoVrf)?;
    Ok((id, prefix, Remote::of(path, settings)?))
}

impl Tenants {
    /// It has no VRF before [`Tenants::configure`].
    pub fn new(
        config: Arc<Config>,
        pace: Pace,
        sets: NextHopSets,
        ports: &Ports,
        fib: &Fib,
    ) -> Tenants {
        let mut devices = Devices::default();
        ports.iter().for_each(|port| _ = devices.port_changed(port.index, Some(port)));
        let is_holding = fib.route_count(|table| matches!(table, Table::Vrf(_))) > 0;
        let (vrfs, by_table, by_vni, unowned_ports, evpn, imported, vteps, woken) =
            Default::default();
        Tenants {
            config,
            pace,
            sets,
            vrfs,
            by_table,
            by_vni,
            devices,
            unowned_ports,
            evpn,
            imported,
            vteps,
            is_holding,
            knows_vrfs: false,
            next_turn: 0,
            woken,
        }
    }

    /// Afterwards, some ports may have to be given to another [owner](Tenants::rightful_owner).
    pub fn configure(&mut self, now: Time, config: Arc<Config>, fib: &mut Fib) {
        let imports = |vrfs: &Slab<Vrf>| {
            let evpn = vrfs.iter().filter_map(|(id, it)| Some((id, it.settings.evpn.as_ref()?)));
            Vec::from_iter(evpn.map(|(id, it)| (id, it.vni, it.import_targets.clone())))
        };
        let before = imports(&self.vrfs);
        for (_, vrf) in &mut self.vrfs {
            if config.vrfs.binary_search_by_key(&&vrf.settings.name, |it| &it.name).is_err() {
                vrf.is_retired = true;
                vrf.configure(&config, &Default::default());
            }
        }
        let mut ids =
            BTreeMap::from_iter(self.iter().map(|(id, vrf)| (vrf.settings.name.clone(), id)));
        for settings in &config.vrfs {
            let add = || {
                VrfId(self.vrfs.insert(Vrf::new(&config, settings, self.pace, self.sets.clone()))
                    as u16)
            };
            let id = ids.remove(&settings.name).unwrap_or_else(add);
            self[id].configure(&config, settings);
        }
        self.by_vni = self
            .iter()
            .filter_map(|(id, vrf)| Some((vrf.settings.evpn.as_ref()?.vni, id)))
            .collect();
        if before != imports(&self.vrfs) {
            self.evpn.review_all();
        }
        self.knows_vrfs |= !config.vrfs.is_empty()
            || config.management_vrf.is_some()
            || config.neighbors.iter().any(|it| it.evpn);
        self.config = config;
        self.find_tables(now, fib);
        self.remove_routes_of_others(now, fib);
    }

    /// All but the retired.
    pub fn iter(&self) -> impl Iterator<Item = (VrfId, &Vrf)> {
        self.vrfs.iter().filter(|(_, vrf)| !vrf.is_retired).map(|(id, vrf)| (VrfId(id as u16), vrf))
    }

    pub fn named(&self, name: &str) -> Option<VrfId> {
        self.iter().find(|(_, vrf)| vrf.settings.name == name).map(|(id, _)| id)
    }

    pub fn with_table(&self, table: VrfTable) -> Option<&Vrf> {
        Some(&self[*self.by_table.get(&table.number())?])
    }

    // Ports and devices.

    /// All that there are, configured or not.
    pub fn vrf_devices(&self) -> Vec<VrfDevice> {
        let describe = |port: &Port| {
            let (name, index, table) = (port.name.clone(), port.index, VrfTable::new(port.table)?);
            Some(VrfDevice { name, index, table, is_configured: self.with_table(table).is_some() })
        };
        self.devices.vrfs().filter_map(describe).collect()
    }

    /// Returns whether some ports may have to be given to another owner.
    pub fn note_port(
        &mut self,
        now: Time,
        index: IfIndex,
        port: Option<&Port>,
        fib: &mut Fib,
    ) -> bool {
        let has_other_tables = self.devices.port_changed(index, port) && self.find_tables(now, fib);
        if has_other_tables {
            self.remove_routes_of_others(now, fib);
        }
        has_other_tables
    }

    /// Returns whether any VRF's has changed.
    fn find_tables(&mut self, now: Time, fib: &mut Fib) -> bool {
        let mut lost = Vec::new();
        let before = std::mem::take(&mut self.by_table);
        for (id, vrf) in &mut self.vrfs {
            let table = self
                .devices
                .table(&vrf.settings.name, &self.config)
                .ok()
                .filter(|_| !vrf.is_retired);
            self.by_table.extend(table.map(|table| (table.number(), VrfId(id as u16))));
            if vrf.table != table {
                lost.extend(std::mem::replace(&mut vrf.table, table).map(Table::Vrf));
                vrf.instance.rib.reselect_all();
            }
        }
        if !lost.is_empty() {
            // Another VRF may have that table by now, and must find nothing in it.
            fib.retain(now, |table, _| !lost.contains(&table));
        }
        before != self.by_table
    }

    /// Removes what an earlier run has left in the tables that are no VRF's now.
    fn remove_routes_of_others(&self, now: Time, fib: &mut Fib) {
        let is_stray =
            |table| matches!(table, Table::Vrf(it) if !self.by_table.contains_key(&it.number()));
        if fib.route_count(is_stray) > 0 {
            fib.retain(now, |table, _| !is_stray(table));
        }
    }

    pub fn rightful_owner(&self, port: &Port) -> Owner {
        match self.by_table.get(&port.table) {
            Some(&id) => Owner::Tenant(id),
            None if self.knows_vrfs
                && ![MAIN_TABLE, self.config.kernel.table].contains(&port.table) =>
            {
                Owner::Nobody
            }
            None => Owner::Fabric,
        }
    }

    /// The ports of all but the fabric, by owner.
    pub fn ports(&self) -> impl Iterator<Item = (Owner, &Ports)> {
        let of_vrfs = self
            .vrfs
            .iter()
            .map(|(id, vrf)| (Owner::Tenant(VrfId(id as u16)), &vrf.instance.ports));
        of_vrfs.chain([(Owner::Nobody, &self.unowned_ports)])
    }

    /// Call it once the ports are with their owners.
    pub fn follow_devices(&mut self, fib: &mut Fib) {
        for (_, vrf) in &mut self.vrfs {
            let end = tunnel_end(vrf, &self.devices, &self.config).and_then(Result::ok);
            vrf.overlay.configure(
                &self.config,
                vrf.settings.evpn.as_ref(),
                end,
                &mut vrf.instance.rib,
                &mut self.evpn,
                fib,
            );
        }
    }

    /// What keeps a VRF from working.
    pub fn fault(&self, vrf: &Vrf) -> Option<String> {
        let of_table = self.devices.table(&vrf.settings.name, &self.config).err();
        of_table.or_else(|| tunnel_end(vrf, &self.devices, &self.config)?.err())
    }

    /// Call it when the route to a VTEP may have come or gone. `ports` are the fabric's.
    pub fn follow_vteps(&mut self, ports: &Ports, fib: &mut Fib) {
        if self.vteps.review(ports) {
            for (_, vrf) in &mut self.vrfs {
                vrf.overlay.follow_vteps(
                    Some(&|vtep| self.vteps.is_reachable(vtep)),
                    &mut vrf.instance.rib,
                    fib,
                );
            }
        }
    }

    // The work.

    /// Does a slice of the EVPN table's work, and of one VRF's.
    pub fn work(&mut self, now: Time, fabric: &mut Instance, fib: &mut Fib, chip: &mut Chip) {
        let Instance { rib, ports, .. } = fabric;
        if rib.take_watched_moved() {
            self.follow_vteps(ports, fib);
        }
        if self.evpn.has_work() {
            self.import(rib, ports, fib);
        }
        if self.vrfs.is_empty() {
            return;
        }
        let is_due = |vrf: &Vrf| {
            vrf.has_work() || vrf.instance.rib.next_deadline().is_some_and(|at| at <= now)
        };
        let mut in_turn = (self.next_turn..self.vrfs.capacity()).chain(0..self.next_turn);
        if let Some(index) = in_turn.find(|&index| self.vrfs.get(index).is_some_and(is_due)) {
            let vrf = &mut self.vrfs[index];
            vrf.work(now, self.is_holding, fib, chip);
            vrf.overlay.export(&mut vrf.instance.rib, &mut self.evpn);
            self.next_turn = index + 1;
        }
        let has_imports = self.evpn.is_busy();
        self.vrfs.retain(|_, vrf| {
            !vrf.is_retired
                || vrf.has_members()
                || vrf.instance.ports.iter().next().is_some()
                || has_imports
        });
    }

    /// Hands a slice of the EVPN table's changes to the VRFs.
    fn import(&mut self, rib: &mut Rib, ports: &Ports, fib: &mut Fib) {
        let Tenants { evpn, vrfs, by_vni, imported, pace, .. } = self;
        let mut batches = Vec::<Batch>::new();
        evpn.work(
            || pace.slice(),
            |id, key, best| {
                let wanted =
                    best.and_then(|path| Some((path, destination(key, path, by_vni, vrfs).ok()?)));
                let new = wanted.map(|(_, (vrf, ..))| vrf);
                let old = imported.get(id as usize).copied().flatten();
                if old != new {
                    imported.resize(imported.len().max(id as usize + 1), None);
                    imported[id as usize] = new;
                    if let Some((old, prefix)) = old.zip(key.prefix()) {
                        let vrf = &mut vrfs[old.0.into()];
                        vrf.overlay.withdraw(id, prefix, &mut vrf.instance.rib);
                    }
                }
                let Some((path, (vrf, prefix, remote))) = wanted else { return };
                match batches.last_mut() {
                    Some(it)
                        if Rc::ptr_eq(&it.path, path)
                            && Family::of(&it.routes[0].1) == Family::of(&prefix) =>
                    {
                        it.routes.push((id, prefix))
                    }
                    _ => batches.push(Batch {
                        vrf,
                        path: path.clone(),
                        remote,
                        routes: vec![(id, prefix)],
                    }),
                }
            },
        );
        for Batch { vrf, path, remote, routes } in batches {
            let in_use =
                || self.vrfs.iter().flat_map(|(_, vrf)| vrf.overlay.needed_vteps()).collect();
            let is_reachable = self.vteps.watch(remote.vtep, rib, ports, in_use);
            let vrf = &mut self[vrf];
            vrf.overlay.import(&routes, &path, (remote, is_reachable), &mut vrf.instance.rib, fib);
        }
    }

    pub fn set_installation(
        &mut self,
        now: Time,
        table: VrfTable,
        prefix: &IpNet,
        installation: Installation,
    ) {
        if let Some(&id) = self.by_table.get(&table.number()) {
            self[id].instance.rib.set_installation(now, prefix, installation);
        }
    }

    /// The tables are in, so the kernel gets what follows from them.
    pub fn end_hold(&mut self, now: Time, fib: &mut Fib) {
        if std::mem::take(&mut self.is_holding) {
            self.vrfs.iter_mut().for_each(|(_, vrf)| vrf.instance.rib.reselect_all());
            fib.retain(now, |table, prefix| {
                let Table::Vrf(table) = table else { return true };
                let routes =
                    self.by_table.get(&table.number()).map(|&id| self[id].instance.rib.table());
                routes.is_some_and(|routes| {
                    routes.find(prefix).is_some_and(|id| routes.has_paths(id))
                })
            });
        }
    }

    /// A neighbor that has come to have something to be sent.
    pub fn poll_woken(&mut self) -> Option<NeighborId> {
        if self.woken.is_empty() {
            for (_, vrf) in &mut self.vrfs {
                while let Some(id) = vrf.instance.rib.poll_woken() {
                    self.woken.extend(vrf.member(id));
                }
            }
        }
        self.woken.pop().or_else(|| self.evpn.poll_woken())
    }

    // Questions.

    /// The VRF that has an EVPN route, or why none has.
    pub fn destination(&self, key: &RouteKey, path: &evpn::Path) -> Result<&Vrf, NotImported> {
        let (id, _, remote) = destination(key, path, &self.by_vni, &self.vrfs)?;
        if self[id].overlay.end().ok_or(NotImported::NoDevice)?.mac == remote.mac {
            return Err(NotImported::OwnMac);
        }
        self.vteps.is_reachable(remote.vtep).then(|| &self[id]).ok_or(NotImported::NoRouteToVtep)
    }

    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Whether there are routes that the FIB has yet to hear of.
    pub fn is_busy(&self) -> bool {
        !self.vrfs.is_empty()
            && (self.evpn.is_busy() || self.vrfs.iter().any(|(_, it)| it.instance.rib.is_busy()))
    }

    pub fn has_work(&self) -> bool {
        self.evpn.has_work() || self.vrfs.iter().any(|(_, vrf)| vrf.has_work())
    }

    /// Whether nothing is left to select, or to advertise.
    pub fn is_settled(&self) -> bool {
        !self.evpn.is_busy()
            && self
                .vrfs
                .iter()
                .all(|(_, it)| it.instance.rib.is_settled() && !it.has_routes_to_export())
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.vrfs.iter().filter_map(|(_, vrf)| vrf.instance.rib.next_deadline()).min()
    }
}

/// `None` for a VRF without EVPN.
fn tunnel_end(
    vrf: &Vrf,
    devices: &Devices,
    config: &Config,
) -> Option<Result<overlay::TunnelEnd, String>> {
    Some(
        devices.tunnel_end(vrf.settings.evpn.as_ref()?.vni, config, |index| {
            vrf.instance.ports.get(index)
        }),
    )
}
