//! What a receive does to the bytes that are there, and what follows from that for pieces that overlap.

use super::overlaps::{Overlap, find_overlaps};
use super::piece::{Piece, PieceSide};
use crate::base::error::{Error, Result};
use crate::operator::{Number, Op, Operator, Type};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReceiveOp {
    /// It replaces them, and they are in no other piece.
    #[default]
    Copy,
    /// It replaces them, and pieces may overlap.
    Replace,
    /// It combines with them, and pieces may overlap.
    Combine(Operator),
}

impl ReceiveOp {
    /// `kind` is asked only if `op` combines numbers.
    pub fn of(op: Op, kind: impl FnOnce() -> Result<Type>) -> Result<Self> {
        Ok(if op == Op::Replace { Self::Replace } else { Self::Combine(Operator::new(kind()?, op)?) })
    }

    /// `op` on the Rust type `T`.
    pub fn on<T: Number>(op: Op) -> Result<Self> {
        Self::of(op, || Ok(Type::of::<T>()))
    }

    #[inline(always)]
    pub fn operator(self) -> Option<Operator> {
        if let Self::Combine(operator) = self { Some(operator) } else { None }
    }
}

/// How a plan treats its receives.
#[derive(Clone, Copy, Default)]
pub struct ReceiveMode {
    pub operator: Option<Operator>,
    /// Whether some byte is received more than once.
    pub receives_overlap: bool,
    /// Whether some received byte is in another piece too. Nothing is then unpacked until every link is complete, so that the sends
    /// carry the values from before. After that, the receives are applied in the order of PE and tag.
    pub is_ordered: bool,
}

impl ReceiveMode {
    /// Checks that `pieces` suit `receive_op`. `lowest_offset` is the least offset of any of their bytes from the base.
    pub fn of(receive_op: ReceiveOp, pieces: &[Piece], lowest_offset: isize) -> Result<Self> {
        let operator = receive_op.operator();
        if let Some(operator) = operator {
            let mut receives = pieces.iter().filter(|piece| piece.side == PieceSide::Receive);
            receives.try_for_each(|piece| check_whole_numbers(piece, operator))?;
        }
        let overlaps = find_overlaps(pieces, lowest_offset)?;
        let any = overlaps.of_receives.or(overlaps.of_send_and_receive);
        if let Some(overlap) = any.filter(|_| receive_op == ReceiveOp::Copy) {
            return Err(refusal(overlap));
        }
        Ok(Self { operator, receives_overlap: overlaps.of_receives.is_some(), is_ordered: any.is_some() })
    }

    /// Whether data may land in a received piece as soon as it comes, with no buffer in between.
    pub fn may_land_in_place(self) -> bool {
        self.operator.is_none() && !self.is_ordered
    }
}

#[cold]
fn refusal(Overlap { other, receive }: Overlap) -> Error {
    Error::Argument(if other.side == PieceSide::Receive {
        let second = if std::ptr::eq(other, receive) { "itself".into() } else { receive.to_string() };
        format!(
            "receive pieces overlap: {other} shares bytes with {second}. Receive each byte once, or set an operator for the \
             exchange, such as a sum or SYMMAP_OP_REPLACE."
        )
    } else {
        format!(
            "a send overlaps a receive: {other} shares bytes with {receive}. To sum into shared values, or to send the values \
             from before, set an operator for the exchange. To pass on what arrives, such as a corner, use a second exchange after the first."
        )
    })
}

/// Checks that a received `piece` consists of the numbers that `operator` combines.
fn check_whole_numbers(piece: &Piece, operator: Operator) -> Result<()> {
    if !operator.suits(piece.shape.element_type()) {
        return Err(Error::Argument(format!(
            "{piece} is of another type than the exchange's {operator}. Give the operator the array's type."
        )));
    }
    let row_bytes = piece.shape.row_bytes();
    if row_bytes.is_multiple_of(operator.bytes()) {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "{piece} has runs of {row_bytes} bytes, but the {operator} takes numbers of {}. Give the operator the elements' type.",
        operator.bytes()
    )))
}
