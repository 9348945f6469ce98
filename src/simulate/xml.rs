//! What pictures and test reports have in common as XML.

/// One line of text, fit for an element or a quoted attribute. What XML cannot hold becomes U+FFFD.
pub fn escape(text: &str) -> String {
    let is_forbidden =
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    text.replace(is_forbidden, "\u{fffd}")
}

pub const PICTURE_WIDTH: u64 = 920;

/// An SVG file with this heading above `body`. `style` adds to the rules for text.
pub fn picture(heading: &str, height: u64, style: &str, body: &str) -> String {
    let heading = escape(heading);
    let text = "text{font:13px system-ui,sans-serif;fill:#57606a}.name{font-weight:600;fill:#1f2328}";
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {PICTURE_WIDTH} {height}" width="{PICTURE_WIDTH}" height="{height}" role="img">
<title>{heading}</title><style>{text}{style}</style><rect width="100%" height="100%" fill="#fff"/>
<text class="name" x="32" y="28">{heading}</text>
{body}</svg>
"##
    )
}
