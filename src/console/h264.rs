//! H.264 in the baseline profile, as Annex B, for viewers and recordings.
//!
//! Colours are BT.601 with limited range, which is also what decoders assume when they do not look.

use std::io;

use openh264::OpenH264API;
use openh264::encoder::{
    Complexity, EncoderConfig, FrameRate, FrameType, MatrixCoefficients, Profile, QpRange,
    RateControlMode, UsageType, VuiConfig,
};
use openh264::formats::YUVSlices;
use yuv::{
    YuvChromaSubsampling, YuvConversionMode, YuvPlanarImageMut, YuvRange, YuvStandardMatrix,
};

use crate::screen::Size;

pub struct Encoder {
    codec: openh264::encoder::Encoder,
    planes: YuvPlanarImageMut<'static, u8>,
}

impl Encoder {
    /// Both sides of `size` are even, and it is at most 3840x2160, one way up or the other.
    /// `quantizer` goes from 12, which is nearly exact, to 51.
    pub fn new(size: Size, quantizer: u8) -> io::Result<Self> {
        let config = EncoderConfig::new()
            .profile(Profile::Baseline)
            .usage_type(UsageType::CameraVideoRealTime)
            .complexity(Complexity::Low)
            // Constant quality: a slow link gets fewer frames, not worse ones.
            .rate_control_mode(RateControlMode::Bufferbased)
            .qp(QpRange::new(quantizer, quantizer))
            .max_frame_rate(FrameRate::from_hz(60.0))
            .skip_frames(false)
            .adaptive_quantization(false)
            .background_detection(false)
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
        })
    }

    pub fn force_key_frame(&mut self) {
        self.codec.force_intra_frame();
    }

    /// Appends one frame to `out`, and returns whether it is a key frame. The first one is.
    pub fn encode(&mut self, pixels: &[u32], out: &mut Vec<u8>) -> io::Result<bool> {
        let planes = &mut self.planes;
        let (bytes, stride) = (bytemuck::cast_slice(pixels), planes.width * 4);
        yuv::bgra_to_yuv420(
            planes,
            bytes,
            stride,
            YuvRange::Limited,
            YuvStandardMatrix::Bt601,
            YuvConversionMode::Balanced,
        )
        .map_err(io::Error::other)?;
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
