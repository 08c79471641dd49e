//! The binaries, tested from outside in network namespaces. One module a topic.

mod instruments;
