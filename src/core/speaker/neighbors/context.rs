//! The rest of the speaker, as a neighbor sees it.

use crate::relay::Notices;
use crate::settings::Config;
use crate::speaker::actions::Actions;
use crate::speaker::discovery::Discovery;
use crate::speaker::event::Drains;
use crate::speaker::routing::Routing;
use crate::types::Time;

pub struct Context<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub node: NodeState,
    pub drains: &'a Drains,
    pub routing: &'a mut Routing,
    pub discovery: &'a mut Discovery,
    pub notices: &'a mut Notices,
    pub actions: &'a mut Actions,
}

/// Where the process is in its life, as far as that changes what neighbors are told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// This and the next are the R and F bits of graceful restart (RFC 4724 3).
    pub is_restarting: bool,
    pub has_kept_forwarding: bool,
    /// `default_originate` does not apply yet.
    pub holds_default: bool,
    /// `drained_start` applies.
    pub starts_drained: bool,
    pub is_exiting: bool,
}
