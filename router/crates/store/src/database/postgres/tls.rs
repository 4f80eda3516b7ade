//! TLS for PostgreSQL connections, which checks the database's certificate as strictly as libpq's `sslmode` says.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
use rustls::{
    CertificateError::{NotValidForName, NotValidForNameContext},
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use toolsift_config::{CertificateCheck, PostgresTls};

pub fn connector(settings: &PostgresTls) -> Result<MakeRustlsConnect> {
    // The crypto provider is ring, because ring builds without CMake.
    #[allow(deprecated)]
    let provider = Arc::new(crypto::ring::default_provider());
    let inner: Option<Arc<dyn ServerCertVerifier>> = match &settings.roots {
        _ if settings.check == CertificateCheck::Nothing => None,
        None => Some(Arc::new(rustls_platform_verifier::Verifier::new(provider.clone())?)),
        Some(file) => {
            let verifier = verifier_with_roots(file, provider.clone());
            Some(verifier.with_context(|| format!("cannot use sslrootcert {}", file.display()))?)
        }
    };
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { inner, check: settings.check, algorithms });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let Some((certificate, key)) = &settings.identity else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let with_identity = || {
        let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
        anyhow::Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key)?)?)
    };
    let context = || format!("cannot use sslcert {} with sslkey {}", certificate.display(), key.display());
    with_identity().map(MakeRustlsConnect::new).with_context(context)
}

/// Returns a verifier that trusts only the certificate authorities in the PEM `file`.
fn verifier_with_roots(file: &Path, provider: Arc<CryptoProvider>) -> Result<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(file)? {
        roots.add(certificate?)?;
    }
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?)
}

/// A certificate verifier that skips the checks that the `sslmode` does not ask for.
#[derive(Debug)]
struct Verifier {
    /// The verifier of the certificate's issuer and host name. `None` means that any certificate is accepted.
    inner: Option<Arc<dyn ServerCertVerifier>>,
    check: CertificateCheck,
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
        let Some(inner) = &self.inner else { return Ok(ServerCertVerified::assertion()) };
        match inner.verify_server_cert(certificate, chain, name, ocsp, now) {
            // rustls checks the host name last, so a name error proves that the issuer was accepted.
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if self.check == CertificateCheck::Issuer =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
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
