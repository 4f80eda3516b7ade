//! How much of the database's certificate is checked, by libpq's `sslmode`.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::{
    CertificateError::{NotValidForName, NotValidForNameContext},
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use toolsift_config::{Check, Trust};

pub fn connector(trust: &Trust) -> Result<MakeRustlsConnect> {
    // ring needs no CMake to build.
    #[allow(deprecated)]
    let provider = Arc::new(crypto::ring::default_provider());
    let issuers: Option<Arc<dyn ServerCertVerifier>> = match &trust.roots {
        _ if trust.check == Check::Nothing => None,
        None => Some(Arc::new(rustls_platform_verifier::Verifier::new(provider.clone())?)),
        Some(file) => {
            let read = || {
                let mut roots = RootCertStore::empty();
                for certificate in CertificateDer::pem_file_iter(file)? {
                    roots.add(certificate?)?;
                }
                anyhow::Ok(
                    WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?,
                )
            };
            Some(read().with_context(|| format!("cannot use sslrootcert {}", file.display()))?)
        }
    };
    let verifier =
        Verifier { issuers, check: trust.check, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = &trust.identity else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let with_identity = || {
        let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
        anyhow::Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key)?)?)
    };
    let config = with_identity().with_context(|| {
        format!("cannot use sslcert {} with sslkey {}", certificate.display(), key.display())
    });
    Ok(MakeRustlsConnect::new(config?))
}

#[derive(Debug)]
struct Verifier {
    issuers: Option<Arc<dyn ServerCertVerifier>>,
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let issuers = self.issuers.as_ref();
        match issuers.map(|issuers| issuers.verify_server_cert(certificate, chain, name, ocsp, now)) {
            // rustls checks the name last.
            Some(Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
                if self.check == Check::Issuer =>
            {
                Ok(ServerCertVerified::assertion())
            }
            Some(verdict) => verdict,
            None => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
