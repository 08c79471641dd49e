//! What a chip can hold of groups and members, and what ours take of that.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub groups: usize,
    /// Of all groups together.
    pub members: usize,
}

impl Budget {
    pub(super) fn eighths(self, eighths: usize) -> Budget {
        Budget { groups: self.groups * eighths / 8, members: self.members * eighths / 8 }
    }

    pub fn holds(self, usage: Usage) -> bool {
        usage.groups <= self.groups && usage.members <= self.members
    }
}

/// What groups take of a [`Budget`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub groups: usize,
    pub members: usize,
}

impl Usage {
    /// With one more group, of this width.
    pub fn with(self, width: usize) -> Usage {
        if width < 2 {
            self
        } else {
            Usage { groups: self.groups + 1, members: self.members + width }
        }
    }

    pub(super) fn without(self, width: usize) -> Usage {
        if width < 2 {
            self
        } else {
            Usage { groups: self.groups - 1, members: self.members - width }
        }
    }
}
