//! Positions in the source text.

use std::ops::Range;

/// A range of bytes in the source, counted from before any [`BYTE_ORDER_MARK`].
pub(super) type Span = Range<usize>;

/// A source may start with this character. The lexer skips it, and error messages do not show it.
pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';
