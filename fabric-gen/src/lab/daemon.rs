//! The routing daemons that a lab can run, and where their programs are.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Fabricbgpd,
    Frr,
    Bird,
    Gobgp,
    Exabgp,
}

/// A routing daemon, and which release of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Daemon {
    pub kind: Kind,
    /// Its name to scripts/fetch. None takes whichever release the machine has.
    pub release: Option<&'static str>,
}

impl Daemon {
    pub const OURS: Daemon = Daemon::any(Kind::Fabricbgpd);
    pub const FRR8: Daemon = Daemon { kind: Kind::Frr, release: Some("frr8") };
    pub const FRR10: Daemon = Daemon { kind: Kind::Frr, release: Some("frr10") };
    pub const BIRD2: Daemon = Daemon { kind: Kind::Bird, release: Some("bird2") };
    pub const BIRD3: Daemon = Daemon { kind: Kind::Bird, release: Some("bird3") };
    pub const GOBGP: Daemon = Daemon { kind: Kind::Gobgp, release: Some("gobgp") };
    pub const EXABGP: Daemon = Daemon { kind: Kind::Exabgp, release: Some("exabgp") };

    pub const fn any(kind: Kind) -> Daemon {
        Daemon { kind, release: None }
    }

    pub fn config_file(self) -> &'static str {
        match self.kind {
            Kind::Fabricbgpd => "fabricbgpd.yaml",
            Kind::Frr => "frr.conf",
            Kind::Bird => "bird.conf",
            Kind::Gobgp => "gobgpd.toml",
            Kind::Exabgp => "exabgp.conf",
        }
    }

    /// Where one of its programs is, for instance to check a config outside any lab.
    pub fn locate(self, program: &str) -> Result<PathBuf> {
        let mut candidates = self.search_dirs()?.into_iter().map(|dir| dir.join(program));
        candidates.find(|path| path.is_file()).with_context(|| {
            format!("cannot find {program}: install it, or run `make peers` in a checkout")
        })
    }

    pub(super) fn search_path(self) -> Result<OsString> {
        Ok(env::join_paths(self.search_dirs()?)?)
    }

    /// Its own release, our own programs, the machine's, and last what scripts/fetch unpacked.
    fn search_dirs(self) -> Result<Vec<PathBuf>> {
        let fetched = |name: &str| cache().join(name).join("bin");
        let mut beside_us = env::current_exe()?.with_file_name("");
        // Cargo keeps tests and examples one folder below the programs.
        if beside_us.ends_with("deps") || beside_us.ends_with("examples") {
            beside_us.pop();
        }
        let mut dirs: Vec<_> = self.release.map(fetched).into_iter().chain([beside_us]).collect();
        dirs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        dirs.extend(["/usr/local/bin", "/usr/sbin", "/sbin", "/usr/lib/frr"].map(PathBuf::from));
        dirs.extend(["tools", "frr8", "bird2"].map(fetched));
        Ok(dirs)
    }
}

impl fmt::Display for Daemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.release.unwrap_or(&format!("{:?}", self.kind).to_lowercase()))
    }
}

/// Where scripts/fetch unpacks to.
fn cache() -> PathBuf {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("FABRIC_LAB_CACHE").unwrap_or_else(|| {
        let home = || env::home_dir().unwrap_or_default().join(".cache");
        set("XDG_CACHE_HOME").unwrap_or_else(home).join("fabricbgpd")
    })
}
