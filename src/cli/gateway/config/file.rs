//! What the gateway's config file may hold.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use axum::http::HeaderName;
use clap::ValueEnum;
use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de};
use virtgpud_config::values;
use virtgpud_ipc::gateway::Rule;
use virtgpud_net::{Address, Site, SocketMode};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct File {
    pub listen: Option<Parsed<Address>>,
    pub socket_mode: Option<Choice<SocketMode>>,
    pub sandbox: Option<Choice<virtgpud_sandbox::Mode>>,
    pub state: Option<PathBuf>,
    pub site: Option<Parsed<Site>>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub plain_http: bool,
    pub login_time: Option<Parsed<Time>>,
    pub metrics_token_file: Option<PathBuf>,
    pub rule: Vec<Rule>,
    pub machine: BTreeMap<String, Machine>,
    pub openid: Option<OpenId>,
    pub proxy: Option<Proxy>,
    pub kubernetes: Option<Kubernetes>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Machine {
    pub url: Option<String>,
    pub token_file: Option<PathBuf>,
    pub vnc: Option<String>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub thumbnail: Option<bool>,
    pub unencrypted: Option<bool>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct OpenId {
    pub issuer: String,
    pub client_id: String,
    pub client_secret_file: Option<PathBuf>,
    pub label: Option<String>,
    pub scopes: Option<Vec<String>>,
    pub user_claim: Option<String>,
    pub groups_claim: Option<String>,
    pub link_time: Option<Parsed<Time>>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Proxy {
    #[serde(default)]
    pub from: Vec<Parsed<Network>>,
    pub user_header: Option<Parsed<HeaderName>>,
    pub groups_header: Option<Parsed<HeaderName>>,
    pub link_time: Option<Parsed<Time>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Kubernetes {
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub selector: Option<String>,
    pub namespace: Option<String>,
    pub api: Option<String>,
    pub account: Option<PathBuf>,
}

/// A text that is read as a flag's value would be.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source)?.trim().parse().map(Self).map_err(de::Error::custom)
    }
}

/// One of the values that a flag takes. A number needs no quotes.
pub struct Choice<T>(pub T);

impl<'de, T: ValueEnum> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(source)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            _ => String::new(),
        };
        T::from_str(text.trim(), true).map(Self).map_err(|_| {
            let values = T::value_variants().iter().filter_map(T::to_possible_value);
            let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
            de::Error::custom(format!("expected one of {}", names.join(", ")))
        })
    }
}

pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::duration(text).map(Self)
    }
}

pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).ok_or("expected an address or a network, such as 10.0.0.1 or 10.0.0.0/8")
    }
}
