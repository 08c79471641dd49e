//! Keeps a few file descriptors in reserve, so that the operator is served when sessions have
//! taken all the others.
//!
//! The reserve is a handful of idle sockets. Work that must go on during a shortage takes a
//! [`Loan`], which closes one of them and so leaves a place for the file that the work opens.
//! It is a static because the descriptor table belongs to the whole process.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Enough for a control client, a file that its request reads, the config and the state file.
const RESERVED: usize = 4;

static RESERVE: Mutex<Reserve> = Mutex::new(Reserve { spares: Vec::new(), lent: 0 });

struct Reserve {
    spares: Vec<UnixDatagram>,
    lent: usize,
}

impl Reserve {
    fn lock() -> MutexGuard<'static, Reserve> {
        RESERVE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refill(&mut self) -> io::Result<()> {
        while self.spares.len() + self.lent < RESERVED {
            self.spares.push(UnixDatagram::unbound()?);
        }
        Ok(())
    }
}

/// Fills the reserve, and checks that one more descriptor can be opened without touching it.
pub fn check_room() -> io::Result<()> {
    let mut reserve = Reserve::lock();
    reserve.refill()?;
    // A borrower may not have opened its file yet, so its place must not be taken for a free one.
    let trial: io::Result<Vec<_>> = (0..=reserve.lent).map(|_| UnixDatagram::unbound()).collect();
    trial.map(drop)
}

/// Room for one open file at a time. Close the file before dropping this.
pub struct Loan {
    granted: bool,
}

impl Loan {
    /// With the reserve used up, the borrower is left to compete for a descriptor like any other.
    pub fn take() -> Loan {
        let mut reserve = Reserve::lock();
        let _ = reserve.refill();
        let granted = reserve.spares.pop().is_some();
        reserve.lent += usize::from(granted);
        Loan { granted }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut reserve = Reserve::lock();
        reserve.lent -= usize::from(self.granted);
        // If this fails, the reserve is filled before the next session gets a socket.
        let _ = reserve.refill();
    }
}

/// Runs `work`, which opens one file at a time, on a [`Loan`].
pub fn with_loan<T>(work: impl FnOnce() -> T) -> T {
    let _loan = Loan::take();
    work()
}
