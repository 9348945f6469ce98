//! An answer's headers as HTTP's.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::response::Header;

/// Leaves out a header that HTTP cannot carry. The verdict must reach the caller all the same.
pub fn header_map<'a>(headers: impl IntoIterator<Item = Header<'a>>) -> HeaderMap {
    let fit = |Header { name, value }: Header| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(&*value).ok()?))
    };
    headers.into_iter().filter_map(fit).collect()
}
