//! Splits a source into names, numbers and symbols.

use super::error::{Error, Result};
use super::span::{BYTE_ORDER_MARK, Span};
use crate::verify::is_name_char;

const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_TOKEN_BYTES: usize = 256;

/// The operators and punctuation. Longer ones come first, so that `<=` is not read as `<`.
const SYMBOLS: [&str; 26] = [
    "->", "??", "<=", ">=", "==", "!=", "&&", "||", "(", ")", "[", "]", "{", "}", ",", ":", ";",
    "=", "<", ">", "+", "-", "*", "/", "%", "!",
];

/// Operators from other languages, each with a hint on what to write instead. They are matched
/// before [`SYMBOLS`].
const FOREIGN_OPERATORS: [(&str, &str); 4] = [
    ("+=", "write a sum as `= sum[k](..)`"),
    ("**", "write `pow(a, b)`"),
    ("^", "write `pow(a, b)`"),
    ("//", "`/` rounds down in a subscript, and `#` starts a comment"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TokenClass {
    Name,
    Number,
    Symbol,
    End,
}

#[derive(Clone)]
pub(super) struct Token<'a> {
    pub class: TokenClass,
    pub text: &'a str,
    pub span: Span,
    pub starts_line: bool,
}

/// Returns the source's tokens, followed by an `End` token that has the span of the last one.
pub(super) fn tokens(source: &str) -> Result<Vec<Token<'_>>> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Error::new(&(0..0), "the source is larger than 1 MiB"));
    }
    let mut tokens: Vec<Token> = Vec::new();
    let mut rest = source.trim_start_matches(BYTE_ORDER_MARK);
    loop {
        let before = rest;
        rest = skip_blanks(rest);
        if rest.is_empty() {
            let span = tokens.last().map_or(0..0, |token| token.span.clone());
            tokens.push(Token { class: TokenClass::End, text: "", span, starts_line: true });
            return Ok(tokens);
        }
        let starts_line = before[..before.len() - rest.len()].contains(['\n', '\r']);
        let start = source.len() - rest.len();
        let (class, text) = first_token(rest, start)?;
        tokens.push(Token { class, text, span: start..start + text.len(), starts_line });
        rest = &rest[text.len()..];
    }
}

fn skip_blanks(mut text: &str) -> &str {
    while let Some(comment) = text.trim_start().strip_prefix('#') {
        text = comment.trim_start_matches(|c| c != '\n' && c != '\r');
    }
    text.trim_start()
}

fn first_token(rest: &str, start: usize) -> Result<(TokenClass, &str)> {
    let refuse = |text: &str, message: String| Error::new(&(start..start + text.len()), message);
    let is_number =
        rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit());
    let continues = |&(at, c): &(usize, char)| match c {
        '.' => is_number,
        '+' | '-' => is_number && rest[..at].ends_with(['e', 'E']),
        _ => is_name_char(c),
    };
    let word = &rest[..rest.char_indices().take_while(continues).count()];
    if word.len() > MAX_TOKEN_BYTES {
        return Err(refuse(word, format!("this is longer than {MAX_TOKEN_BYTES} characters")));
    }
    if is_number && word.parse::<f32>().is_err() {
        let error = refuse(word, format!("`{word}` is not a number"));
        return Err(error.help("numbers look like `2`, `0.5` and `1e-5`, and a product needs `*`"));
    }
    if !word.is_empty() {
        return Ok((if is_number { TokenClass::Number } else { TokenClass::Name }, word));
    }
    if let Some((symbol, help)) =
        FOREIGN_OPERATORS.iter().find(|(symbol, _)| rest.starts_with(symbol))
    {
        return Err(refuse(symbol, format!("there is no `{symbol}` operator")).help(*help));
    }
    let symbol = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
    symbol.map(|symbol| (TokenClass::Symbol, symbol)).ok_or_else(|| {
        let character = &rest[..rest.ceil_char_boundary(1)];
        refuse(character, format!("unexpected character `{}`", character.escape_debug()))
    })
}
