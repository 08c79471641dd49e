//! The templates: the built-in ones, the user's own, and the filters that both can use.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use fabric_core::types::Family;
use fabricbgpd::text::closest;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

macro_rules! built_in {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../../config-templates/", $name)))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = &built_in![
    "bird.conf.j2",
    "clab.yml.j2",
    "config_db.yaml.j2",
    "fabricbgpd.yaml.j2",
    "frr-keys.sh.j2",
    "frr.conf.j2",
    "host-setup.sh.j2",
    "host-sysctl.conf.j2",
    "host.network.j2",
    "inventory.yml.j2",
    "link.network.j2",
    "networkd.conf.j2",
    "prometheus-targets.yml.j2",
    "rack.netdev.j2",
    "report.html.j2",
    "setup.sh.j2",
    "start.sh.j2",
    "sysctl.conf.j2",
    "tenants.sh.j2",
    "topology.dot.j2",
    "traffic.html.j2",
];

pub struct Templates {
    environment: Environment<'static>,
    /// The files that the user's `node/NAME.j2` add to each node's folder.
    pub extra_for_nodes: Vec<String>,
    /// The files that the user's `fabric/NAME.j2` add at the top.
    pub extra_for_fabric: Vec<String>,
}

impl Templates {
    /// A template in `own` replaces the built-in one of its name, which stays `built-in/NAME`.
    pub fn new(own: Option<&Path>) -> Result<Templates> {
        let mut environment = environment()?;
        environment.set_loader(|name| {
            let name = name.strip_prefix("built-in/").unwrap_or(name);
            Ok(BUILT_IN.iter().find(|known| known.0 == name).map(|known| known.1.to_owned()))
        });
        let mut templates =
            Templates { environment, extra_for_nodes: Vec::new(), extra_for_fabric: Vec::new() };
        if let Some(own) = own {
            for name in templates.load(own, "")?.iter().map(|stem| format!("{stem}.j2")) {
                let known = BUILT_IN.iter().map(|known| known.0);
                if !name.starts_with('_') && !known.clone().any(|known| known == name) {
                    let meant = closest(&name, known).map(|it| format!(" (did you mean {it}?)"));
                    bail!(
                        "{} replaces no built-in template{}. Further files go in node/ or fabric/, \
                         and the name of a part to include starts with `_`",
                        own.join(name).display(),
                        meant.unwrap_or_default()
                    );
                }
            }
            templates.extra_for_nodes = templates.load(own, "node/")?;
            templates.extra_for_fabric = templates.load(own, "fabric/")?;
        }
        Ok(templates)
    }

    /// Returns the sorted names of the templates, without `.j2`.
    fn load(&mut self, own: &Path, folder: &str) -> Result<Vec<String>> {
        let dir = own.join(folder);
        let mut stems = Vec::new();
        if !dir.is_dir() {
            return Ok(stems);
        }
        for entry in fs::read_dir(&dir).with_context(|| format!("cannot read {}", dir.display()))? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str());
            let stem = name.and_then(|name| name.strip_suffix(".j2"));
            let Some(stem) = stem.filter(|stem| !stem.is_empty() && !stem.starts_with('.')) else {
                continue;
            };
            let text = fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            // A BOM or CRLF from an editor would break the scripts.
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            self.environment
                .add_template_owned(format!("{folder}{stem}.j2"), text)
                .map_err(explain)?;
            stems.push(stem.to_owned());
        }
        stems.sort();
        Ok(stems)
    }

    /// `name` is the template's name without `.j2`.
    pub fn render(&self, name: &str, context: &Value) -> Result<String> {
        let template = self.environment.get_template(&format!("{name}.j2")).map_err(explain)?;
        template.render(context.clone()).map_err(explain)
    }
}

/// The innermost error has the template and line that are at fault.
fn explain(error: Error) -> anyhow::Error {
    let mut error = &error;
    while let Some(inner) = std::error::Error::source(error).and_then(|it| it.downcast_ref()) {
        error = inner;
    }
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    let (name, line) = (error.name().unwrap_or("template"), error.line().unwrap_or(1));
    anyhow!("{name}:{line}: {}{detail}", error.kind())
}

fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    environment.set_syntax(
        syntax.trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?,
    );
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|name| match name.ends_with(".html.j2") {
        true => AutoEscape::Html,
        false => AutoEscape::None,
    });
    environment.add_filter("address", |prefix: &str| address(prefix).map(|it| it.to_string()));
    environment.add_filter("family", |prefix: &str| family(prefix).map(|it| it.to_string()));
    environment.add_filter("prefix_length", |prefix: &str| {
        prefix
            .parse::<ipnet::IpNet>()
            .map(|it| it.prefix_len())
            .map_err(|_| not_a("prefix", prefix))
    });
    environment.add_filter("quoted", quoted);
    environment.add_test("ipv4", |prefix: &str| family(prefix).map(|it| it == Family::Ipv4));
    environment.add_test("ipv6", |prefix: &str| family(prefix).map(|it| it == Family::Ipv6));
    Ok(environment)
}

fn address(prefix: &str) -> Result<IpAddr, Error> {
    let address = prefix.split_once('/').map_or(prefix, |(address, _)| address);
    address.parse().map_err(|_| not_a("prefix or an address", prefix))
}

fn family(prefix: &str) -> Result<Family, Error> {
    address(prefix).map(Family::of_address)
}

fn not_a(what: &str, text: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("{text:?} is not a {what}"))
}

/// A list as `["a", "b"]`.
fn quoted(items: &Value, options: Kwargs) -> Result<String, Error> {
    let quote = |item: Value| serde_json::Value::from(item.to_string()).to_string();
    let items = items.try_iter()?.map(quote).collect::<Vec<_>>().join(", ");
    Ok(match options.get::<Option<bool>>("brackets")? {
        Some(false) => items,
        _ => format!("[{items}]"),
    })
}
