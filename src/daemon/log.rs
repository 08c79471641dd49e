//! The log on standard error. A reader that stalls loses lines, and delays nothing.

use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::layer::{Layered, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use crate::config::{self, LogFormat, LogLevel};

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
    pub fn start(settings: config::Log) -> Log {
        let (writer, flush) = NonBlockingBuilder::default()
            .buffered_lines_limit(QUEUED_LINES)
            .lossy(true)
            .thread_name("log")
            .finish(std::io::stderr());
        let (level_layer, level) = reload::Layer::new(filter(settings.level));
        let (format_layer, format) = reload::Layer::new(format(settings.format, writer.clone()));
        Registry::default().with(level_layer).with(format_layer).init();
        Log { writer, level, format, flush: Some(flush) }
    }

    pub fn reconfigure(&self, settings: config::Log) {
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
