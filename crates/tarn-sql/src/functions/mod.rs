//! SQL functions beyond DataFusion's: ours, and those that a program registers.

mod json;
mod json_path;
mod ported;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use tarn_table::{Error, Result, TypeKind, arrow_type, conform};

use crate::error::to_datafusion;

pub(crate) use ported::register_all;

/// A scalar function, for [`crate::Session::register_function`].
#[derive(Clone)]
pub struct SqlFunction(pub(crate) Arc<ScalarUDF>);

impl SqlFunction {
    /// `compute` gets an array for each argument, of the [`arrow_type`] of its type, and returns one as
    /// long. It must give the same result whenever it is given the same values.
    pub fn new(
        name: &str,
        arguments: &[TypeKind],
        result: TypeKind,
        compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let (types, result_type, place) =
            (arguments.iter().map(arrow_type).collect(), arrow_type(&result), format!("function {name}"));
        let call = move |values: &[ColumnarValue]| {
            let arrays = ColumnarValue::values_to_arrays(values)?;
            let computed =
                compute(&arrays).and_then(|array| match arrays.first().map_or(1, |first| first.len()) {
                    rows if rows == array.len() => conform(&array, &result),
                    rows => Err(Error::invalid(format!("it gave {} values for {rows} rows", array.len()))),
                });
            let computed = computed.map_err(|error| to_datafusion(error.within(&place)))?;
            Ok(match values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_))) {
                true => ColumnarValue::Scalar(datafusion::scalar::ScalarValue::try_from_array(&computed, 0)?),
                false => ColumnarValue::Array(computed),
            })
        };
        Self(Arc::new(create_udf(
            &name.to_lowercase(),
            types,
            result_type,
            Volatility::Immutable,
            Arc::new(call),
        )))
    }
}
