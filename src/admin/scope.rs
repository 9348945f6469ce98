//! The domains to which a token is confined.

use std::sync::Arc;

/// Names of domains, in which `*` stands for any text. The default has every domain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DomainScope(Option<Arc<[String]>>);

impl DomainScope {
    /// Reads the words after a token. Commas may stand between them.
    pub fn of(words: &[&str]) -> Self {
        let patterns = words.iter().flat_map(|word| word.split(',')).filter(|pattern| !pattern.is_empty());
        let is_whole = words.is_empty() || patterns.clone().any(|pattern| pattern == "*");
        Self((!is_whole).then(|| patterns.map(str::to_owned).collect()))
    }

    pub fn patterns(&self) -> Option<&[String]> {
        self.0.as_deref()
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    pub fn has(&self, domain: &str) -> bool {
        self.patterns().is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, domain)))
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_the_whole_name() {
        let scope = DomainScope::of(&["shop,", "search-*,a*a", "*/eg/*-x*"]);
        for domain in ["shop", "search-", "search-eu", "aa", "aba", "team/eg/http-x"] {
            assert!(scope.has(domain), "{domain}");
        }
        for domain in ["", "shops", "Shop", "search", "my-search-eu", "a", "team-x/eg/http"] {
            assert!(!scope.has(domain), "{domain}");
        }
        assert!(DomainScope::of(&[]).is_whole() && DomainScope::of(&["*"]).is_whole());
        assert!(!DomainScope::of(&[","]).has("shop"));
    }
}
