//! Whom a connection trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// The certificates in a PEM file. The error says why there are none.
pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match read.map_err(|error| format!("cannot read {}: {error}", file.display()))? {
        none if none.is_empty() => Err(format!("{} holds no PEM certificate", file.display())),
        some => Ok(some),
    }
}

pub(crate) fn trusted(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, String> {
    ca_file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// TLS for an HTTP client that trusts `ca_file`, or else the system's certificates.
pub fn http_tls(ca_file: Option<&Path>) -> Result<TlsConfig, String> {
    let trusted = trusted(ca_file)?;
    let roots =
        RootCerts::from(trusted.iter().map(|certificate| Certificate::from_der(certificate).to_owned()));
    Ok(TlsConfig::builder()
        .root_certs(roots)
        .unversioned_rustls_crypto_provider(Arc::new(default_provider()))
        .build())
}

pub(crate) fn client_config(ca_file: Option<&Path>) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted(ca_file)?);
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth())
}
