//! H.264 in the baseline profile, as Annex B, for viewers and recordings.
//!
//! Colours are BT.601 with limited range, which is also what decoders assume when they do not look.
#![allow(unsafe_code)]

use std::io;

use openh264::OpenH264API;
use openh264::encoder::{
    Complexity, EncoderConfig, FrameRate, FrameType, MatrixCoefficients, Profile, QpRange,
    RateControlMode, UsageType, VuiConfig,
};
use openh264::formats::YUVSlices;
use openh264_sys2::{
    ENCODER_OPTION_RC_MODE, ENCODER_OPTION_SVC_ENCODE_PARAM_EXT, RC_OFF_MODE, SEncParamExt,
};
use virtgpud_screen::{Rect, Size};
use yuv::{
    BufferStoreMut, YuvChromaSubsampling, YuvConversionMode, YuvPlanarImageMut, YuvRange,
    YuvStandardMatrix,
};

/// So many rows are converted to YUV at once, while they are in the cache.
const BAND_ROWS: u32 = 16;
/// At finer quantizers no block's edge shows, and smoothing them would take an eighth of the time.
const DEBLOCKING_FROM: u8 = 26;

/// One H.264 stream with a fixed quantizer and a fixed size.
pub struct Encoder {
    codec: openh264::encoder::Encoder,
    /// The frame that is being encoded, in YUV 4:2:0.
    planes: YuvPlanarImageMut<'static, u8>,
    /// One band of that frame, before its conversion.
    pixels: Vec<u32>,
    quantizer: u8,
    /// Whether the first frame has been encoded.
    has_started: bool,
    /// The quantizer with which [`Self::tune`] was last called.
    tuned_for: Option<u8>,
}

impl Encoder {
    /// Both sides of `size` must be even, and it may be at most 3840x2160, one way up or the other.
    /// `quantizer` goes from 12, which is nearly exact, to 51.
    pub fn new(size: Size, quantizer: u8) -> io::Result<Self> {
        let config = EncoderConfig::new()
            .profile(Profile::Baseline)
            .usage_type(UsageType::CameraVideoRealTime)
            .complexity(Complexity::Low)
            // The only mode in which the crate can fix the quantizer.
            .rate_control_mode(RateControlMode::Bufferbased)
            .qp(QpRange::new(quantizer, quantizer))
            .max_frame_rate(FrameRate::from_hz(60.0))
            .skip_frames(false)
            .adaptive_quantization(false)
            .background_detection(true)
            .scene_change_detect(false)
            .num_threads(1)
            .vui(
                VuiConfig::srgb()
                    .matrix_coefficients(MatrixCoefficients::Smpte170M)
                    .full_range(false),
            );
        let codec = openh264::encoder::Encoder::with_api_config(OpenH264API::from_source(), config)
            .map_err(io::Error::other)?;
        Ok(Self {
            codec,
            planes: YuvPlanarImageMut::alloc(size.width, size.height, YuvChromaSubsampling::Yuv420),
            pixels: Vec::new(),
            quantizer,
            has_started: false,
            tuned_for: None,
        })
    }

    /// Sets the quantizer of later frames. Changing it does not force a key frame.
    pub fn set_quantizer(&mut self, quantizer: u8) {
        self.quantizer = quantizer;
    }

    /// Turns rate control off, and sets the quantizer and the deblocking filter. The `openh264` crate has
    /// no calls for that, and the library takes them only after the first frame.
    fn tune(&mut self) -> io::Result<()> {
        let mut mode = RC_OFF_MODE;
        let mut settings = SEncParamExt::default();
        // SAFETY: each option gets the type that it is defined with, and the picture's size stays.
        let statuses = unsafe {
            let api = self.codec.raw_api();
            let set_mode = api.set_option(ENCODER_OPTION_RC_MODE, (&raw mut mode).cast());
            let get_settings =
                api.get_option(ENCODER_OPTION_SVC_ENCODE_PARAM_EXT, (&raw mut settings).cast());
            settings.sSpatialLayers[0].iDLayerQp = self.quantizer.into();
            settings.iLoopFilterDisableIdc = (self.quantizer < DEBLOCKING_FROM).into();
            let set_settings =
                api.set_option(ENCODER_OPTION_SVC_ENCODE_PARAM_EXT, (&raw mut settings).cast());
            [set_mode, get_settings, set_settings]
        };
        if statuses != [0; 3] {
            return Err(io::Error::other("OpenH264 has refused a quantizer"));
        }
        self.tuned_for = Some(self.quantizer);
        Ok(())
    }

    /// Makes the next frame a key frame.
    pub fn force_key_frame(&mut self) {
        self.codec.force_intra_frame();
    }

    /// Appends one frame to `out`, and returns whether it is a key frame. The first one is. `read`
    /// fills in the pixels of a few whole rows at a time.
    pub fn encode(
        &mut self,
        read: impl Fn(Rect, &mut [u32]),
        out: &mut Vec<u8>,
    ) -> io::Result<bool> {
        if self.has_started && self.tuned_for != Some(self.quantizer) {
            self.tune()?;
        }
        self.has_started = true;
        let planes = &mut self.planes;
        let whole = Size::new(planes.width, planes.height).rect();
        for band in whole.pieces(Size::new(planes.width, BAND_ROWS)) {
            self.pixels.resize(band.area(), 0);
            read(band, &mut self.pixels);
            convert(&self.pixels, band, planes).map_err(io::Error::other)?;
        }
        let source = YUVSlices::new(
            (planes.y_plane.borrow(), planes.u_plane.borrow(), planes.v_plane.borrow()),
            (planes.width as usize, planes.height as usize),
            (planes.y_stride as usize, planes.u_stride as usize, planes.v_stride as usize),
        );
        let frame = self.codec.encode(&source).map_err(io::Error::other)?;
        frame.write_vec(out);
        Ok(frame.frame_type() == FrameType::IDR)
    }
}

/// Converts the `pixels` of `band`, which spans whole rows, into the same rows of `planes`.
fn convert(
    pixels: &[u32],
    band: Rect,
    planes: &mut YuvPlanarImageMut<u8>,
) -> Result<(), yuv::YuvError> {
    fn rows<'a>(
        plane: &'a mut BufferStoreMut<u8>,
        stride: u32,
        top: u32,
        count: u32,
    ) -> BufferStoreMut<'a, u8> {
        BufferStoreMut::Borrowed(
            &mut plane.borrow_mut()[(top * stride) as usize..][..(count * stride) as usize],
        )
    }
    let YuvPlanarImageMut { y_stride, u_stride, v_stride, .. } = *planes;
    let mut part = YuvPlanarImageMut {
        y_plane: rows(&mut planes.y_plane, y_stride, band.y, band.height),
        u_plane: rows(&mut planes.u_plane, u_stride, band.y / 2, band.height / 2),
        v_plane: rows(&mut planes.v_plane, v_stride, band.y / 2, band.height / 2),
        y_stride,
        u_stride,
        v_stride,
        width: band.width,
        height: band.height,
    };
    let (range, matrix) = (YuvRange::Limited, YuvStandardMatrix::Bt601);
    let bytes = bytemuck::cast_slice(pixels);
    yuv::bgra_to_yuv420(
        &mut part,
        bytes,
        band.width * 4,
        range,
        matrix,
        YuvConversionMode::Balanced,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_quantizer_takes_effect_without_a_key_frame() {
        let mut encoder = Encoder::new(Size::new(202, 134), 20).unwrap();
        let lengths = [(0, 20), (1, 20), (2, 38), (3, 20)].map(|(frame, quantizer)| {
            let noise = |band: Rect, pixels: &mut [u32]| {
                let first = (frame << 16) + band.y * band.width;
                for (at, pixel) in (first..).zip(pixels) {
                    *pixel = at.wrapping_mul(0x9e37_79b1).wrapping_pow(3) & 0x3f3f3f00;
                }
            };
            let mut units = Vec::new();
            encoder.set_quantizer(quantizer);
            assert_eq!(encoder.encode(noise, &mut units).unwrap(), frame == 0);
            units.len()
        });
        assert!(lengths[2] * 2 < lengths[1].min(lengths[3]), "{lengths:?}");
    }
}
