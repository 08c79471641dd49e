//! The log on standard error. A reader that stalls or a disk that is full loses lines, and delays
//! nothing.

use std::io::{self, Write};

use fabric_core::settings::{self, LogFormat, LogLevel};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::layer::{Layered, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use super::faults::{Faults, Part};

const QUEUED_LINES: usize = 4096;

type Filtered = Layered<reload::Layer<LevelFilter, Registry>, Registry>;
type Format<S> = Box<dyn Layer<S> + Send + Sync>;

pub struct Log {
    writer: NonBlocking,
    level: reload::Handle<LevelFilter, Registry>,
    format: reload::Handle<Format<Filtered>, Filtered>,
    flush: Option<WorkerGuard>,
}

impl Log {
    pub fn start(settings: settings::Log, faults: Faults) -> Log {
        let (writer, flush) = NonBlockingBuilder::default()
            .buffered_lines_limit(QUEUED_LINES)
            .lossy(true)
            .thread_name("log")
            .finish(StandardError { faults, is_mid_line: false });
        let (level_layer, level) = reload::Layer::new(filter(settings.level));
        let (format_layer, format) = reload::Layer::new(format(settings.format, writer.clone()));
        Registry::default().with(level_layer).with(format_layer).init();
        Log { writer, level, format, flush: Some(flush) }
    }

    pub fn reconfigure(&self, settings: settings::Log) {
        // These fail only once the subscriber is gone, and a global one never goes.
        let _ = self.level.reload(filter(settings.level));
        let _ = self.format.reload(format(settings.format, self.writer.clone()));
    }

    pub fn lost_lines(&self) -> usize {
        self.writer.error_counter().dropped_lines()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // With its queue full the guard complains on standard output, which may be stalled too.
        if self.lost_lines() > 0 {
            std::mem::forget(self.flush.take());
        }
    }
}

/// Reports the failed writes that the log's thread would pass over in silence.
struct StandardError {
    faults: Faults,
    /// The disk filled up in the middle of the last line.
    is_mid_line: bool,
}

impl StandardError {
    fn write_line(&mut self, mut line: &[u8]) -> io::Result<()> {
        if self.is_mid_line {
            io::stderr().write_all(b"\n")?;
            self.is_mid_line = false;
        }
        while !line.is_empty() {
            match io::stderr().write(line) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => line = &line[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            }
            self.is_mid_line = !line.is_empty();
        }
        Ok(())
    }
}

impl Write for StandardError {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let outcome = self.write_line(line);
        self.faults.report(Part::Log, &outcome);
        outcome.map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

fn filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    }
}

fn format<S: Subscriber + for<'a> LookupSpan<'a>>(
    format: LogFormat,
    writer: NonBlocking,
) -> Format<S> {
    let layer = fmt::layer().with_writer(writer).with_ansi(false).with_target(false);
    match format {
        // As in "session: swp1: up".
        LogFormat::Text => {
            let values = fmt::format::debug_fn(|out, _, value| write!(out, "{value:?}"));
            layer.fmt_fields(values.delimited(": ")).boxed()
        }
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    }
}
