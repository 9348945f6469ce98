//! Reads certificates and keys from PEM files.

use std::fs;
use std::path::{Path, PathBuf};

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: String,
}

/// A file as it was when read. Comparing two readings shows a rotation, however it was done.
#[derive(Clone, PartialEq, Eq)]
pub struct PemFile {
    path: PathBuf,
    text: Vec<u8>,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        match fs::read(path) {
            Ok(bytes) => Ok(Self { path: path.to_owned(), text: crate::input::text(&bytes).into_bytes() }),
            Err(error) => Err(FileError { path: path.to_owned(), cause: error.to_string() }),
        }
    }

    pub(super) fn error(&self, cause: impl ToString) -> FileError {
        FileError { path: self.path.clone(), cause: cause.to_string() }
    }

    /// The certificates, at least one, in the order of the file.
    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, FileError> {
        match CertificateDer::pem_slice_iter(&self.text).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if certificates.is_empty() => Err(self.error("holds no PEM certificate")),
            Ok(certificates) => Ok(certificates),
            Err(_) => Err(self.error("is not valid PEM")),
        }
    }

    /// The certificates to trust. As in Go, one that cannot be parsed does not spoil the rest of a bundle.
    pub(super) fn authorities(&self) -> Result<Vec<X509>, FileError> {
        let parsed: Vec<_> = self.certificates()?.iter().filter_map(|der| X509::from_der(der).ok()).collect();
        if parsed.is_empty() { Err(self.error("holds no usable CA certificate")) } else { Ok(parsed) }
    }

    /// The key, in PKCS#1, PKCS#8 or SEC 1 form. The error never quotes the file.
    pub(super) fn private_key(&self) -> Result<PKey<Private>, FileError> {
        let der = PrivateKeyDer::from_pem_slice(&self.text).map_err(|error| match error {
            pem::Error::NoItemsFound => self.error("holds no unencrypted PEM private key"),
            _ => self.error("is not valid PEM"),
        })?;
        PKey::private_key_from_der(der.secret_der()).map_err(|_| self.error("holds a damaged private key"))
    }
}

#[cfg(test)]
mod tests {
    use rcgen::KeyPair;

    use super::*;

    #[test]
    fn names_the_file_that_holds_the_wrong_thing() {
        let key =
            PemFile { path: "tls.key".into(), text: KeyPair::generate().unwrap().serialize_pem().into() };
        assert!(key.private_key().is_ok());
        assert_eq!(key.certificates().unwrap_err().to_string(), "tls.key: holds no PEM certificate");
    }

    #[test]
    fn reads_a_file_as_windows_saves_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = KeyPair::generate().unwrap().serialize_pem().replace('\n', "\r\n");
        fs::write(&file, format!("\u{feff}{text}")).unwrap();
        assert!(PemFile::read(file.path()).unwrap().private_key().is_ok());
    }
}
