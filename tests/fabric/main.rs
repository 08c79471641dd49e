//! The binaries, tested from outside in network namespaces. One module a topic.

mod abuse;
mod admission;
mod bfd;
mod chaos;
mod convergence;
mod forwarding;
mod generated;
mod instruments;
mod kernel;
mod lab_command;
mod linux_settings;
mod lossless;
mod model_kernel;
mod observe;
mod origination;
mod policy;
mod process;
mod reload;
mod replay;
mod restart;
mod sessions;
mod simulate;
mod steered;
mod steering;
mod unnumbered;
