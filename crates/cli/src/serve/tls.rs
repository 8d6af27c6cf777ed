//! The server's certificate: the operator's, or a self-signed one that is made once and kept.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annals_connections::certificates;
use annals_node::Settings;
use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use tempfile::{NamedTempFile, TempDir};
use tokio_rustls::TlsAcceptor;

pub struct Tls {
    pub certificate: PathBuf,
    key: PathBuf,
    pub is_self_signed: bool,
    /// Holds the files of a server that has no data folder.
    _temporary: Option<TempDir>,
}

impl Tls {
    /// Call it once the data folder is locked. `address` is the one that the server listens on.
    pub fn new(settings: &Settings, address: IpAddr) -> Result<Self> {
        if let (Some(certificate), Some(key)) = (settings.tls_cert.clone(), settings.tls_key.clone()) {
            return Ok(Self { certificate, key, is_self_signed: false, _temporary: None });
        }
        let temporary = settings.folder().is_none().then(TempDir::new).transpose()?;
        let folder = settings
            .folder()
            .or(temporary.as_ref().map(TempDir::path))
            .expect("it has one of the two")
            .join("tls");
        let tls = Self {
            certificate: folder.join("cert.pem"),
            key: folder.join("key.pem"),
            is_self_signed: true,
            _temporary: temporary,
        };

        let asked = settings.tls_names.as_deref().unwrap_or_default();
        let parse = |name: &String| {
            ServerName::try_from(name.clone())
                .with_context(|| format!("{name:?} is not a host name or an address"))
        };
        let parsed = asked.iter().map(parse).collect::<Result<Vec<_>>>()?;
        if !tls.certificate.exists() {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
            let own = [
                Some(host).filter(|host| parse(host).is_ok()),
                (!address.is_unspecified()).then(|| address.to_string()),
            ];
            for name in own.into_iter().flatten().chain(asked.iter().cloned()) {
                names.extend((!names.contains(&name)).then_some(name));
            }
            tls.sign(&folder, names)
                .with_context(|| format!("cannot make a certificate in {}", folder.display()))?;
        }
        // A new certificate would lock out every client that trusts this one, so that is the operator's to decide.
        let chain = certificates(&tls.certificate).map_err(anyhow::Error::msg)?;
        let leaf = ParsedCertificate::try_from(&chain[0])?;
        for (name, parsed) in asked.iter().zip(&parsed) {
            ensure!(
                rustls::client::verify_server_name(&leaf, parsed).is_ok(),
                "the certificate in {} is not for {name}; delete that folder for a new one, and give it to the clients",
                folder.display()
            );
        }
        Ok(tls)
    }

    fn sign(&self, folder: &Path, names: Vec<String>) -> Result<()> {
        let mut parameters = CertificateParams::new(names)?;
        // Clients that trust several of these tell them apart by name.
        parameters.distinguished_name.push(DnType::CommonName, format!("Annals {}", uuid::Uuid::new_v4()));
        parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let key = KeyPair::generate()?;
        let certificate = parameters.self_signed(&key)?;

        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // The certificate goes last, since it is what says that both are there.
        for (path, pem, mode) in
            [(&self.key, key.serialize_pem(), 0o600), (&self.certificate, certificate.pem(), 0o644)]
        {
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(pem.as_bytes())?;
            file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            fs::File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Reads the files as they are now.
    pub fn config(&self) -> Result<ServerConfig> {
        let chain = certificates(&self.certificate).map_err(anyhow::Error::msg)?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|cause| {
            anyhow!(
                "cannot read a private key from {} ({cause}); it must be PEM, with no passphrase",
                self.key.display()
            )
        })?;
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| {
                format!("{} is not a usable key for {}", self.key.display(), self.certificate.display())
            })
    }
}

/// For a port that speaks these protocols.
pub fn acceptor(config: &ServerConfig, protocols: &[&str]) -> TlsAcceptor {
    let mut config = config.clone();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Arc::new(config).into()
}
