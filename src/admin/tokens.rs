//! The tokens that the admin API accepts, each with a name, a role and its domains. The file of them is followed as it
//! changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use arc_swap::ArcSwap;
use serde::Serialize;
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::scope::DomainScope;
use crate::throttle::Throttle;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often the log says that the file still does not load.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const MAX_TOKENS: usize = 1000;
const MAX_NAME_BYTES: usize = 64;
/// The shortest token of a listener that is not on loopback, where anyone can guess.
pub const LEAST_TOKEN_BYTES: usize = 16;
/// The name of the token in `WEIR_ADMIN_TOKEN`.
const ADMIN: &str = "admin";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Read,
    Write,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub scope: DomainScope,
    /// Only the secret's digest is kept, so the time of a comparison does not reveal even its length.
    digest: [u8; 32],
}

impl Token {
    /// The token of `WEIR_ADMIN_TOKEN`.
    pub fn admin(secret: &str) -> Self {
        Self {
            name: ADMIN.to_owned(),
            role: Role::Write,
            scope: DomainScope::default(),
            digest: digest(secret),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({}, {:?})", self.name, self.role)
    }
}

fn digest(secret: &str) -> [u8; 32] {
    blake3::hash(secret.as_bytes()).into()
}

/// The messages never quote the file, since any word on a wrong line may be the secret.
#[derive(Debug, thiserror::Error)]
pub enum TokenFileError {
    #[error("WEIR_ADMIN_TOKENS_FILE: cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("WEIR_ADMIN_TOKENS_FILE: {}:{line}: {mistake}", path.display())]
    Line { path: PathBuf, line: usize, mistake: Mistake },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mistake {
    #[error("this is not UTF-8 or UTF-16 text; save the file as UTF-8")]
    Encoding,
    #[error("expected the words `name role token`, and perhaps domains, and found only {0}")]
    Words(usize),
    #[error("the second word must be the role, `read` or `write`")]
    Role,
    #[error("the name must have at most {MAX_NAME_BYTES} bytes and no control characters")]
    Name,
    #[error("the token must be printable ASCII, to fit in a header")]
    Secret,
    #[error("an earlier line or WEIR_ADMIN_TOKEN has the same token, so its changes would have two names")]
    Repeated,
    #[error(
        "off loopback a token needs {LEAST_TOKEN_BYTES} characters; make one with `openssl rand -hex 32`"
    )]
    Short,
    #[error("there can be at most {MAX_TOKENS} tokens")]
    TooMany,
}

/// All accepted tokens. With a file that has none, nobody gets in.
pub struct Tokens(ArcSwap<Vec<Token>>);

impl Tokens {
    /// Reads the file, and spawns the task that follows it. `None` if neither kind of token is set.
    pub fn start(
        admin: Option<Token>,
        path: Option<PathBuf>,
        least_bytes: usize,
    ) -> Result<Option<Arc<Self>>, TokenFileError> {
        let all = |tokens| Arc::new(Self(ArcSwap::from_pointee(tokens)));
        let Some(path) = path else { return Ok(admin.map(|token| all(vec![token]))) };
        let file = Arc::new(TokenFile { path, admin, least_bytes });
        let (tokens, error) = file.read();
        error.map_or(Ok(()), Err)?;
        if tokens.is_empty() {
            tracing::warn!("WEIR_ADMIN_TOKENS_FILE has no token, so nobody can use the admin API");
        }
        let tokens = all(tokens);
        tokio::spawn(Arc::clone(&tokens).follow(file));
        Ok(Some(tokens))
    }

    pub fn find(&self, secret: &str) -> Option<Token> {
        let sent = digest(secret);
        self.0.load().iter().find(|token| token.digest.ct_eq(&sent).into()).cloned()
    }

    /// Only the file's good lines are ever in force, so that no mistake keeps a revoked token alive.
    async fn follow(self: Arc<Self>, file: Arc<TokenFile>) {
        let mut errors = Throttle::every(REMINDER_INTERVAL);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let file = Arc::clone(&file);
            let Ok((tokens, error)) = tokio::task::spawn_blocking(move || file.read()).await else { return };
            if **self.0.load() != tokens {
                self.0.store(Arc::new(tokens));
                tracing::warn!(count = self.0.load().len(), "reloaded the admin tokens");
                errors = Throttle::every(REMINDER_INTERVAL);
            }
            match error {
                Some(error) if errors.allows() => {
                    tracing::error!("only the tokens that can be read are in force: {error}")
                }
                Some(_) => {}
                None => errors = Throttle::every(REMINDER_INTERVAL),
            }
        }
    }
}

struct TokenFile {
    path: PathBuf,
    admin: Option<Token>,
    least_bytes: usize,
}

impl TokenFile {
    /// The tokens in force, and the first thing that is wrong with the file.
    fn read(&self) -> (Vec<Token>, Option<TokenFileError>) {
        let (path, admin) = (self.path.clone(), self.admin.clone());
        match fs::read(&path) {
            Err(source) => (Vec::from_iter(admin), Some(TokenFileError::Unreadable { path, source })),
            Ok(bytes) => {
                let (tokens, mistake) = parse(&bytes, admin, self.least_bytes);
                (tokens, mistake.map(|(line, mistake)| TokenFileError::Line { path, line, mistake }))
            }
        }
    }
}

/// The tokens of a file's good lines after `admin`, and the first mistake with the number of its line.
fn parse(bytes: &[u8], admin: Option<Token>, least_bytes: usize) -> (Vec<Token>, Option<(usize, Mistake)>) {
    let text = crate::input::text(bytes);
    let (mut tokens, mut first_mistake) = (Vec::from_iter(admin), None);
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'))) {
        let mistake = match parse_line(line, least_bytes) {
            Ok(Some(token)) if tokens.iter().any(|earlier| earlier.digest == token.digest) => {
                Mistake::Repeated
            }
            Ok(Some(_)) if tokens.len() == MAX_TOKENS => Mistake::TooMany,
            Ok(token) => {
                tokens.extend(token);
                continue;
            }
            Err(mistake) => mistake,
        };
        first_mistake.get_or_insert((number, mistake));
    }
    (tokens, first_mistake)
}

/// `None` for a line that is blank or a comment. A comment may also follow the token.
fn parse_line(line: &str, least_bytes: usize) -> Result<Option<Token>, Mistake> {
    let words = line.split_whitespace().enumerate();
    let words = words.take_while(|(index, word)| *index == 2 || !word.starts_with('#'));
    let words: Vec<&str> = words.map(|(_, word)| word).collect();
    if words.iter().any(|word| word.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        return Err(Mistake::Encoding);
    }
    let (name, role, secret, scope) = match words[..] {
        [] => return Ok(None),
        [name, role, secret, ref domains @ ..] => (name, role, secret, DomainScope::of(domains)),
        _ => return Err(Mistake::Words(words.len())),
    };
    let role = match &*role.to_ascii_lowercase() {
        "read" => Role::Read,
        "write" => Role::Write,
        _ => return Err(Mistake::Role),
    };
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(Mistake::Name);
    } else if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Mistake::Secret);
    } else if secret.len() < least_bytes {
        return Err(Mistake::Short);
    }
    Ok(Some(Token { name: name.to_owned(), role, scope, digest: digest(secret) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# on call\nzoë write #s3cret-1\n\ngrafana\tREAD  s3cret-2 # dashboards\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [("zoë", Role::Write, "#s3cret-1"), ("grafana", Role::Read, "s3cret-2")].map(
            |(name, role, secret)| Token {
                name: name.to_owned(),
                role,
                scope: DomainScope::default(),
                digest: digest(secret),
            },
        );
        let utf16: Vec<u8> = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            FILE.to_owned(),
            format!("\u{feff}{}\u{1a}", FILE.replace('\n', " \r\n")),
            FILE.replace('\n', "\r"),
            FILE.replace("grafana\t", "\u{feff}grafana\u{a0}").trim_end().to_owned(),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(parse(&bytes, None, 1), (expected.to_vec(), None), "{bytes:?}");
        }
    }

    #[test]
    fn each_mistake_has_its_line() {
        for (line, mistake) in [
            (&b"s3cret"[..], Mistake::Words(1)),
            (b"ann lee write s3cret", Mistake::Role),
            (b"ann s3cret write", Mistake::Role),
            (b"a\x1bn write s3cret", Mistake::Name),
            ("ann write s3crét".as_bytes(), Mistake::Secret),
            (b"zo\xeb write s3cret", Mistake::Encoding),
            (b"a\0n\0n\0", Mistake::Encoding),
            (b"ann read s3cret-2", Mistake::Repeated),
            (b"ann read shared", Mistake::Repeated),
            (b"ann read short", Mistake::Short),
        ] {
            let outcome = parse(&[FILE.as_bytes(), line].concat(), Some(Token::admin("shared")), 6);
            assert_eq!((outcome.0.len(), outcome.1), (3, Some((5, mistake))));
        }
    }
}
