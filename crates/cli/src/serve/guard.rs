//! Keeps web pages out. A browser runs other people's code, on this machine or with a login that it remembers.
//!
//! - A page on another site names itself in `Origin` or `Sec-Fetch-Site`.
//! - A page whose own name has been pointed at 127.0.0.1 (DNS rebinding) still sends that name as `Host`.
//!   That matters only where being on this machine is the one credential.

use std::net::IpAddr;

use annals_http::Problem;
use http::{Method, Request, StatusCode, header};

#[derive(Clone, Copy)]
pub struct Guard {
    pub has_tls: bool,
    pub only_loopback: bool,
}

impl Guard {
    pub fn check<B>(self, request: &Request<B>) -> Result<(), Problem> {
        let refuse = |detail: &str| Err(Problem::new(StatusCode::FORBIDDEN, detail));
        let get = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());

        let authority = request.uri().authority().map(|authority| authority.as_str());
        let host = request.headers().get(header::HOST).map(|value| value.to_str().unwrap_or_default());
        if self.only_loopback && !authority.into_iter().chain(host).all(is_loopback) {
            return refuse("the request's Host is not this machine; connect to localhost or 127.0.0.1");
        }
        let other_origin = get("origin").is_some_and(|origin| {
            origin
                .strip_prefix(if self.has_tls { "https://" } else { "http://" })
                .is_none_or(|origin| Some(origin) != authority.or(host))
        });
        let is_link = || request.method() == Method::GET && get("sec-fetch-dest") == Some("document");
        let other_site = matches!(get("sec-fetch-site"), Some("cross-site" | "same-site")) && !is_link();
        if other_origin || other_site {
            return refuse("the request's Origin is another web page, and those may not use this server");
        }
        Ok(())
    }
}

fn is_loopback(authority: &str) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
