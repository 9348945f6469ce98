//! Puts OpenSSL's errors into plain words.

/// Explains the text of an error, which is all that gRPC's layers keep of it. `None` if it is not OpenSSL's, or if
/// there are no plainer words.
pub fn explain(error: &str) -> Option<String> {
    // OpenSSL writes `error:CODE:SSL routines:FUNCTION:REASON:FILE:LINE`.
    let reason = error.split_once(":SSL routines:")?.1.split(':').nth(1)?;
    let says = |words: &str| reason.contains(words);
    Some(if says("alert certificate required") {
        "the server wants a client certificate, and Weir has none set".to_owned()
    } else if says("alert") && (says("certificate") || says("unknown ca")) {
        format!(
            "the other side refused Weir's certificate ({reason}): check its names and dates, and that its authority \
             is trusted there"
        )
    } else if says("peer did not return a certificate") {
        "the client showed no certificate".to_owned()
    } else if says("no application protocol") {
        "the two sides share no protocol: gRPC needs h2 among the alpn_protocols".to_owned()
    } else if says("wrong version number") || says("packet length too long") {
        "the other side does not speak TLS: turn TLS on at both ends, or at neither".to_owned()
    } else if says("unexpected eof") {
        return None;
    } else {
        reason.to_owned()
    })
}
