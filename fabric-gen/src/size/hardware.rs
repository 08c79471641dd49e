//! The switches and NICs that `size` is told of: their speeds, breakouts and the names of their ports.

use anyhow::{Result, ensure};

use crate::model::Speed;

/// Of the OSFP and QSFP-DD cages that such switches have.
const LANES: u32 = 8;

#[derive(clap::Args)]
pub struct Args {
    /// The speed of a NIC, such as 400G [default: that of a broken-out port]
    #[arg(long, value_name = "SPEED")]
    speed: Option<Speed>,
    /// The speed of a switch's whole port, such as 800G
    #[arg(long, value_name = "SPEED")]
    port_speed: Option<Speed>,
    /// Into how many a port is broken out between switches [default: as for the NICs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=8))]
    breakout: Option<u32>,
    /// Name the ports as SONiC does, with 8 lanes to a port, and not as swp1s0
    #[arg(long)]
    sonic: bool,
}

#[derive(Clone, Copy)]
pub struct Hardware {
    pub host_breakout: u32,
    pub breakout: u32,
    /// Of a NIC, and of a link between switches.
    pub speeds: Option<[Speed; 2]>,
    is_sonic: bool,
}

impl Hardware {
    pub fn new(args: &Args) -> Result<Hardware> {
        let mut host_breakout = args.breakout.unwrap_or(1);
        if let Some((port, nic)) = args.port_speed.zip(args.speed) {
            ensure!(
                port.megabits.is_multiple_of(nic.megabits)
                    && port.megabits / nic.megabits <= LANES.into(),
                "a port of {port} cannot be broken out into up to {LANES} NICs of {nic}"
            );
            host_breakout = (port.megabits / nic.megabits) as u32;
        }
        let breakout = args.breakout.unwrap_or(host_breakout);
        ensure!(
            breakout.is_power_of_two() && host_breakout.is_power_of_two(),
            "a port is broken out in 1, 2, 4 or 8"
        );
        let port = args
            .port_speed
            .map(|it| it.megabits)
            .or(args.speed.map(|it| it.megabits * u64::from(breakout)));
        let speeds = port.map(|port| {
            [host_breakout, breakout]
                .map(|parts| Speed { megabits: (port / u64::from(parts)).max(1) })
        });
        Ok(Hardware { host_breakout, breakout, speeds, is_sonic: args.sonic })
    }

    /// The ports of the cages from `first` to `last`, counted from 1.
    pub fn ports(self, first: u32, last: u32, breakout: u32) -> String {
        let cages = if first == last { first.to_string() } else { format!("{first}-{last}") };
        let step = LANES / breakout;
        match (self.is_sonic, breakout) {
            (true, 1) if first == last => format!("Ethernet{}", (first - 1) * LANES),
            (true, _) => format!("Ethernet{}-{}/{step}", (first - 1) * LANES, last * LANES - step),
            (false, 1) => format!("swp{cages}"),
            (false, _) => format!("swp{cages}s0-{}", breakout - 1),
        }
    }
}
