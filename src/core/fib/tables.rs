//! The routing tables that the FIB writes to, and where each is in the kernel.

use std::collections::BTreeSet;

use super::backend::Place;

/// The kernel's number for the first policy table. It is also the priority of that table's rules.
pub const FIRST_POLICY_TABLE: u32 = 18600;
pub const MAX_POLICY_TABLES: usize = 64;
/// The same for the table of minimal paths.
pub const MINIMAL_TABLE: u32 = FIRST_POLICY_TABLE + MAX_POLICY_TABLES as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    Main,
    /// The main table at the best metric.
    Override,
    /// The main table at the worst metric, where any other route to the same prefix wins.
    LastResort,
    /// One that policy rules lead to, counted from 0.
    Policy(u8),
    Vrf(VrfTable),
    /// For packets that arrive on a global link of a Dragonfly+.
    Minimal,
    /// That table at the worst metric.
    MinimalLastResort,
}

/// The kernel's number for the table of a VRF. As two bytes, it makes no route larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VrfTable([u8; 2]);

impl VrfTable {
    /// `None` if the number is too large.
    pub fn new(number: u32) -> Option<VrfTable> {
        Some(VrfTable(u16::try_from(number).ok()?.to_be_bytes()))
    }

    pub fn number(self) -> u32 {
        u16::from_be_bytes(self.0).into()
    }
}

impl Table {
    /// Where its routes are, if those of the main table are at `main`.
    pub fn place(self, main: Place) -> Place {
        match self {
            Table::Main => main,
            Table::Vrf(table) => Place { table: table.number(), metric: Place::VRF_METRIC, ..main },
            Table::Override => main.for_overrides(),
            Table::LastResort => main.for_discards(),
            Table::Minimal => Place { table: MINIMAL_TABLE, ..main },
            Table::MinimalLastResort => Place { table: MINIMAL_TABLE, ..main.for_discards() },
            Table::Policy(index) => Place { table: FIRST_POLICY_TABLE + u32::from(index), ..main },
        }
    }

    /// The policy table that the kernel knows by this number.
    pub(super) fn with_number(number: u32) -> Option<Table> {
        let index = u8::try_from(number.checked_sub(FIRST_POLICY_TABLE)?).ok()?;
        (usize::from(index) < MAX_POLICY_TABLES).then_some(Table::Policy(index))
    }
}

/// Where the main table is, and where it was before a reload or a restart. Routes of ours may
/// still be there.
pub(super) struct Places {
    pub present: Place,
    pub earlier: BTreeSet<Place>,
}

impl Places {
    fn all(&self) -> impl Iterator<Item = Place> {
        std::iter::once(self.present).chain(self.earlier.iter().copied())
    }

    pub fn of(&self, table: Table) -> Place {
        table.place(self.present)
    }

    /// The table that a route of ours at this place belongs to.
    pub fn table_at(&self, place: Place) -> Table {
        if place.metric == Place::VRF_METRIC
            && !self.all().any(|it| it.has_key_of(place))
            && let Some(table) = VrfTable::new(place.table)
        {
            return Table::Vrf(table);
        }
        if place.table == MINIMAL_TABLE && self.all().all(|main| main.table != MINIMAL_TABLE) {
            let is_last_resort = self.of(Table::MinimalLastResort).has_key_of(place);
            return if is_last_resort { Table::MinimalLastResort } else { Table::Minimal };
        }
        let is_last_resort = !place.has_key_of(self.present)
            && self.all().any(|main| main.for_discards().has_key_of(place));
        let is_override =
            place.metric == Place::OVERRIDE_METRIC && !self.all().any(|it| it.has_key_of(place));
        match Table::with_number(place.table) {
            Some(table) => table,
            None if is_override => Table::Override,
            None if is_last_resort => Table::LastResort,
            None => Table::Main,
        }
    }

    /// No route is left at an earlier place. One that has the metric of [`Table::Override`] is
    /// forgotten, or that table's routes would go on being taken for leftovers.
    pub fn leftovers_have_gone(&mut self) {
        self.earlier.retain(|place| place.metric != Place::OVERRIDE_METRIC);
    }

    pub fn have_used(&self, place: Place) -> bool {
        let table = self.table_at(place);
        self.all().any(|main| table.place(main) == place)
    }

    pub fn have_used_protocol(&self, protocol: u8) -> bool {
        self.all().any(|place| place.protocol == protocol)
    }
}
