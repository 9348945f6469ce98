//! Reads certificates and keys from PEM files.

use std::fs;
use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("cannot set up TLS: {0}")]
    OpenSsl(#[from] ErrorStack),
}

/// A file as it was when read. Comparing two readings shows a rotation, however it was done.
#[derive(Clone, PartialEq, Eq)]
pub struct PemFile {
    path: PathBuf,
    text: String,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self, SetupError> {
        let file = |text| Self { path: path.to_owned(), text };
        let bytes = fs::read(path).map_err(|error| file(String::new()).error(error))?;
        Ok(file(crate::input::text(&bytes).into_owned()))
    }

    pub(super) fn error(&self, cause: impl ToString) -> SetupError {
        SetupError::File { path: self.path.clone(), cause: cause.to_string() }
    }

    /// The certificates, at least one, in the order of the file. Each is parsed on its own.
    fn certificates(&self) -> Result<Vec<Result<X509, ErrorStack>>, SetupError> {
        let starts = self.text.match_indices("-----BEGIN CERTIFICATE-----");
        let parsed = Vec::from_iter(starts.map(|(start, _)| X509::from_pem(&self.text.as_bytes()[start..])));
        if parsed.is_empty() { Err(self.error("holds no PEM certificate")) } else { Ok(parsed) }
    }

    /// The first certificate, and the intermediates that follow it.
    pub(super) fn chain(&self) -> Result<(X509, Vec<X509>), SetupError> {
        let chain: Result<Vec<_>, _> = self.certificates()?.into_iter().collect();
        let mut chain = chain.map_err(|_| self.error("holds a damaged certificate"))?;
        Ok((chain.remove(0), chain))
    }

    /// The certificates to trust. As in Go, one that cannot be parsed does not spoil the rest of a bundle.
    pub(super) fn authorities(&self) -> Result<Vec<X509>, SetupError> {
        let parsed: Vec<_> = self.certificates()?.into_iter().flatten().collect();
        if parsed.is_empty() { Err(self.error("holds no usable CA certificate")) } else { Ok(parsed) }
    }

    /// The key, in PKCS#1, PKCS#8 or SEC 1 form. The error never quotes the file.
    pub(super) fn private_key(&self) -> Result<PKey<Private>, SetupError> {
        if !self.text.contains("PRIVATE KEY-----") || self.text.contains("ENCRYPTED") {
            return Err(self.error("holds no unencrypted PEM private key"));
        }
        // With no passphrase at all, OpenSSL could ask for one on the terminal.
        PKey::private_key_from_pem_passphrase(self.text.as_bytes(), b"")
            .map_err(|_| self.error("holds a damaged private key"))
    }
}

#[cfg(test)]
mod tests {
    use rcgen::KeyPair;

    use super::*;

    #[test]
    fn names_the_file_that_holds_the_wrong_thing() {
        let key = PemFile { path: "tls.key".into(), text: KeyPair::generate().unwrap().serialize_pem() };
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
