//! virgl streams, into their checks and the shadow.

use virtgpud_fuzzing::Choices;
use virtgpud_ipc::renderer::Texture;
use virtgpud_screen::Size;
use virtgpud_virgl::fields::ResourceId;
use virtgpud_virgl::{CheckedTexture, Context, Resource, Resources};

const MAX_SHADOW_BYTES: usize = 1 << 20;
/// The uses that make a buffer one for vertices, for answers and for staging.
const BINDS: [u32; 3] = [1 << 4, 1 << 17, 1 << 19];

/// The resources from id 1 on.
struct Attached(Vec<Resource>);

impl Resources for Attached {
    fn get(&self, id: ResourceId) -> Option<Resource> {
        self.0.get((id.0 as usize).checked_sub(1)?).copied()
    }

    fn set_type(&mut self, id: ResourceId, texture: CheckedTexture) {
        self.0[id.0 as usize - 1].texture = Some(texture);
    }
}

/// No stream may make the checks panic, and what they let through must pass them again.
pub fn streams(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let resources = &mut Attached((0..3).map(|_| resource(choose)).collect());
    let [mut guests, mut renderers] = [(); 2].map(|()| Context::default());
    while choose.has_more() {
        let checked = guests.check(&command(choose), resources, MAX_SHADOW_BYTES).unwrap();
        let again = renderers.check(&checked.stream, resources, usize::MAX).unwrap();
        assert_eq!(again.fault, None);
    }
    let mut replayed = Context::default();
    for stream in guests.replay() {
        assert_eq!(replayed.check(&stream, resources, usize::MAX).unwrap().fault, None);
    }
}

fn resource(choose: &mut Choices) -> Resource {
    let [target, format, width, height, depth, array_size, last_level, samples] =
        [(); 8].map(|()| choose.word());
    let (bind, size) = (choose.pick(&BINDS), Size::new(width, height));
    let texture =
        Texture { target, format, bind, size, depth, array_size, last_level, samples, flags: 0 };
    Resource { texture: CheckedTexture::new(texture).ok(), backing_bytes: choose.word().into() }
}

fn command(choose: &mut Choices) -> Vec<u32> {
    let (opcode, object, length) = (choose.below(64), choose.below(12), choose.below(24));
    [vec![opcode | object << 8 | length << 16], choose.words(length)].concat()
}
