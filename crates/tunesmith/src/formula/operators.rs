//! Rust's operators on values, indices and dimensions.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Rem, Sub};

use super::value::{Dim, Index, Precedence, Value};

/// Implements an operator for each `[generics] left, right`.
macro_rules! infix {
    ($trait:ident $method:ident $symbol:literal $precedence:ident: $([$($t:ident)?] $left:ty, $right:ty;)*) => {$(
        impl<$($t: Into<Value>)?> $trait<$right> for $left {
            type Output = Value;

            fn $method(self, right: $right) -> Value {
                Value::from(self).infix($symbol, Precedence::$precedence, right.into())
            }
        }
    )*};
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $symbol:literal $precedence:ident;)*) => {$(
        infix! {
            $trait $method $symbol $precedence:
            [T] Value, T; [T] &Value, T; [T] Index, T; [T] Dim, T;
            [] i64, Value; [] i64, &Value; [] i64, Index; [] i64, Dim;
            [] f32, Value; [] f32, &Value; [] f32, Index; [] f32, Dim;
        }
    )*};
}

arithmetic! {
    Add add " + " Sum;
    Sub sub " - " Sum;
    Mul mul " * " Product;
    Div div " / " Product;
    Rem rem " % " Product;
}
infix! { BitAnd bitand " && " And: [T] Value, T; [T] &Value, T; }
infix! { BitOr bitor " || " Or: [T] Value, T; [T] &Value, T; }

macro_rules! prefix {
    ($trait:ident $method:ident $symbol:literal: $($operand:ty),*) => {$(
        impl $trait for $operand {
            type Output = Value;

            fn $method(self) -> Value {
                Value::from(self).prefixed($symbol)
            }
        }
    )*};
}

prefix! { Neg neg "-": Value, &Value, Index, Dim }
prefix! { Not not "!": Value, &Value }
