//! OpenH264, which is built into the program.
#![allow(unsafe_code)]

use std::io;

use openh264::OpenH264API;
use openh264::encoder::{
    Complexity, EncoderConfig, FrameRate, MatrixCoefficients, Profile, QpRange, RateControlMode,
    UsageType, VuiConfig,
};
use openh264::formats::YUVSlices;
use openh264_sys2::{
    ENCODER_OPTION_RC_MODE, ENCODER_OPTION_SVC_ENCODE_PARAM_EXT, RC_OFF_MODE, SEncParamExt,
};
use virtgpud_screen::{Nv12, Size, YuvCanvas};

/// At finer quantizers no block's edge shows, and smoothing them would take an eighth of the time.
const DEBLOCKING_FROM: u8 = 26;

/// One H.264 stream of a fixed size.
pub struct OpenH264 {
    codec: openh264::encoder::Encoder,
    layout: Nv12,
    /// The frame that is being encoded.
    picture: Vec<u8>,
    /// Its two chromas apart, as OpenH264 takes them.
    chromas: [Vec<u8>; 2],
    /// Whether the first frame has been encoded.
    has_started: bool,
    /// The quantizer with which [`Self::tune`] was last called.
    tuned_for: Option<u8>,
}

impl OpenH264 {
    /// `quantizer` is that of the first frame.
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
        let layout = Nv12(size);
        Ok(Self {
            codec,
            layout,
            picture: vec![0; layout.bytes()],
            chromas: [(); 2].map(|()| vec![0; layout.luma_bytes() / 4]),
            has_started: false,
            tuned_for: None,
        })
    }

    /// Turns rate control off, and sets the quantizer and the deblocking filter. The `openh264` crate has
    /// no calls for that, and the library takes them only after the first frame.
    fn tune(&mut self, quantizer: u8) -> io::Result<()> {
        let mut mode = RC_OFF_MODE;
        let mut settings = SEncParamExt::default();
        // SAFETY: each option gets the type that it is defined with, and the picture's size stays.
        let statuses = unsafe {
            let api = self.codec.raw_api();
            let set_mode = api.set_option(ENCODER_OPTION_RC_MODE, (&raw mut mode).cast());
            let get_settings =
                api.get_option(ENCODER_OPTION_SVC_ENCODE_PARAM_EXT, (&raw mut settings).cast());
            settings.sSpatialLayers[0].iDLayerQp = quantizer.into();
            settings.iLoopFilterDisableIdc = (quantizer < DEBLOCKING_FROM).into();
            let set_settings =
                api.set_option(ENCODER_OPTION_SVC_ENCODE_PARAM_EXT, (&raw mut settings).cast());
            [set_mode, get_settings, set_settings]
        };
        if statuses != [0; 3] {
            return Err(io::Error::other("OpenH264 has refused a quantizer"));
        }
        self.tuned_for = Some(quantizer);
        Ok(())
    }

    /// Encodes the picture that `paint` paints. A change of the quantizer does not force a key frame.
    pub fn encode(
        &mut self,
        quantizer: u8,
        must_be_key: bool,
        paint: impl Fn(YuvCanvas),
    ) -> io::Result<Vec<u8>> {
        if self.has_started && self.tuned_for != Some(quantizer) {
            self.tune(quantizer)?;
        }
        if self.has_started && must_be_key {
            self.codec.force_intra_frame();
        }
        self.has_started = true;
        paint(YuvCanvas::new(self.layout, &mut self.picture));
        let (luma, pairs) = self.picture.split_at(self.layout.luma_bytes());
        let [blues, reds] = &mut self.chromas;
        for ((blue, red), pair) in blues.iter_mut().zip(reds.iter_mut()).zip(pairs.as_chunks().0) {
            [*blue, *red] = *pair;
        }
        let Size { width, height } = self.layout.0;
        let stride = self.layout.stride();
        let strides = (stride, stride / 2, stride / 2);
        let source =
            YUVSlices::new((luma, blues, reds), (width as usize, height as usize), strides);
        Ok(self.codec.encode(&source).map_err(io::Error::other)?.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use virtgpud_screen::Rect;

    use super::*;
    use crate::h264::nal;

    #[test]
    fn a_new_quantizer_takes_effect_without_a_key_frame() {
        let mut encoder = OpenH264::new(Size::new(202, 134), 20).unwrap();
        let lengths = [(0, 20), (1, 20), (2, 38), (3, 20)].map(|(frame, quantizer)| {
            let noise = |band: Rect, pixels: &mut [u32]| {
                let first = (frame << 16) + band.y * band.width;
                for (at, pixel) in (first..).zip(pixels) {
                    *pixel = at.wrapping_mul(0x9e37_79b1).wrapping_pow(3) & 0x3f3f3f00;
                }
            };
            let units = encoder.encode(quantizer, false, |canvas| canvas.paint(noise)).unwrap();
            assert_eq!(nal::is_key(&units), frame == 0);
            units.len()
        });
        assert!(lengths[2] * 2 < lengths[1].min(lengths[3]), "{lengths:?}");
    }
}
