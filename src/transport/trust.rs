//! Which certificates a TLS client accepts.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::diagnostics::{Diagnostic, Result, Section};

/// Trusts the PEM file that the table's `ca` names, or else the public authorities.
pub fn trust(section: &Section, ca: Option<&str>) -> Result<ClientConfig> {
    let locate = |error| section.spot_of("ca").locate(error);
    let mut roots = RootCertStore::empty();
    match ca {
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        Some(ca) => {
            let path = section.resolve(ca);
            let pem = std::fs::read(&path)
                .map_err(|error| locate(Diagnostic::io("read", &path, &error)))?;
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
            if roots.is_empty() {
                return Err(locate(Diagnostic::new(format!("`{ca}` holds no PEM certificate"))));
            }
        }
    }
    #[allow(deprecated, reason = "the other provider needs a long C build")]
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| locate(Diagnostic::new(format!("cannot set up TLS: {error}"))))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
