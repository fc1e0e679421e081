//! Finds what was meant by a misspelt name, or by a character that only looks like ASCII.

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = name.chars().count().div_ceil(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// The end of a message that offers the nearest candidate, or nothing.
pub(crate) fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map_or_else(String::new, |other| format!("; did you mean `{other}`?"))
}

/// Names a character that editors and web pages put in place of ASCII, and says what to do about it.
pub(crate) fn look_alike(c: char) -> Option<(String, String)> {
    let (name, plain) = match c {
        '\u{2018}'..='\u{201b}' | '\u{2032}' | '\u{b4}' => ("a typographic single quote", "'"),
        '\u{201c}'..='\u{201f}' | '\u{2033}' | '«' | '»' => ("a typographic double quote", "\""),
        '\u{2212}' => ("a Unicode minus sign", "-"),
        '\u{2010}' | '\u{2011}' => ("a Unicode hyphen", "-"),
        '\u{2012}' | '\u{2013}' => ("an en dash", "-"),
        '\u{2014}' => ("an em dash", "-"),
        '×' | '·' | '\u{2217}' | '\u{22c5}' => ("a multiplication sign", "*"),
        '÷' | '\u{2215}' => ("a division sign", "/"),
        '²' => ("a superscript two", "** 2"),
        '…' => ("an ellipsis", "..."),
        '≤' => ("a less-or-equal sign", "<="),
        '≥' => ("a greater-or-equal sign", ">="),
        '≠' => ("a not-equal sign", "!="),
        '∞' => ("an infinity sign", "inf"),
        '\u{a0}' | '\u{202f}' => ("a no-break space", " "),
        '\u{2000}'..='\u{200a}' | '\u{3000}' => ("a Unicode space", " "),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{ad}' => ("an invisible character", ""),
        '\u{feff}' => ("a byte-order mark", ""),
        _ => return None,
    };
    let remedy = match plain {
        "" => "delete it".to_owned(),
        " " => "write a plain space".to_owned(),
        _ => format!("write `{plain}`"),
    };
    Some((format!("{name} (U+{:04X})", u32::from(c)), remedy))
}

/// A remark on the first such character of a text that was not understood.
pub fn look_alike_in(text: &str) -> Option<String> {
    text.chars().find_map(look_alike).map(|(name, remedy)| format!("it has {name}: {remedy}"))
}
