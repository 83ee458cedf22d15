//! Turning the pieces of an update into RFB rectangles.
//!
//! | Module | Job |
//! |---|---|
//! | `encoder` | The trait that each encoding implements |
//! | `raw`, `zlib`, `tight`, `zrle`, `h264` | The encodings |
//! | `codecs` | The table of them. Add a new one here. |
//! | `preferences` | Choosing from that table for a viewer |
//! | `pipeline` | Running encoders on several threads |
//! | `deflate`, `palette`, `jpeg`, `shared` | Parts that the above use |

mod codecs;
mod deflate;
mod encoder;
#[cfg(feature = "h264")]
mod h264;
#[cfg(feature = "jpeg")]
mod jpeg;
mod palette;
mod pipeline;
mod preferences;
mod raw;
mod shared;
mod tight;
mod zlib;
mod zrle;

pub use self::pipeline::{Encoding, Pipeline, Sent, Source};
pub use self::preferences::Preferences;
pub use self::shared::SharedJpegs;
