//! The binaries, tested from outside in network namespaces. One module a topic.

mod abuse;
mod admission;
mod instruments;
mod model_kernel;
mod observe;
mod origination;
mod policy;
mod reload;
mod replay;
mod simulate;
