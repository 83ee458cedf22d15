//! A valid stream together with its resources, from a scene or from the recording of a real program.

use std::ops::Range;

use virtgpud_virgl::fields::{Description, ResourceId};
use virtgpud_virgl::packets;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::scene::{HANDLES, Scene};
use crate::world::{self, BACKING_BYTES, RESOURCES};

// The kinds of entry in a recording. `guest-tests/programs/record-streams.c` has the format.
const RESOURCE: u32 = 0;
const STREAM: u32 = 1;
const VIRGL_CCMD_CREATE_OBJECT: u8 = 1;

/// All that one context needs to run a stream.
pub struct Sample {
    pub resources: Vec<SampleResource>,
    pub stream: Vec<u32>,
    pub(crate) names: Names,
}

/// A resource that is attached, and has a backing. It lies in a recording just as it does in memory.
#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SampleResource {
    pub id: ResourceId,
    pub description: Description,
    pub backing_bytes: u32,
}

/// The numbers that a stream's resources and objects have.
pub(crate) struct Names {
    pub resources: Range<u32>,
    pub handles: Range<u32>,
}

impl Sample {
    pub fn of_scene(scene: Scene) -> Self {
        let resource =
            |&(id, description)| SampleResource { id, description, backing_bytes: BACKING_BYTES };
        let names = Names { resources: world::IDS, handles: HANDLES };
        Self { resources: RESOURCES.iter().map(resource).collect(), stream: scene.stream(), names }
    }

    /// Joins the streams of a recording. `None` if they make no object.
    pub fn of_recording(mut words: &[u32]) -> Option<Self> {
        let (mut resources, mut stream) = (Vec::new(), Vec::new());
        while let [kind, count, rest @ ..] = words {
            let entry;
            (entry, words) = rest.split_at(*count as usize);
            match *kind {
                RESOURCE => resources.push(
                    SampleResource::try_read_from_bytes(entry.as_bytes())
                        .expect("a resource has twelve words"),
                ),
                STREAM => stream.extend(entry),
                _ => panic!("a recording has an entry of kind {kind}"),
            }
        }
        let creations = packets(&stream).ok()?.filter(|it| it.opcode == VIRGL_CCMD_CREATE_OBJECT);
        let names = Names {
            resources: span(resources.iter().map(|resource| resource.id.0).collect())?,
            handles: span(creations.map(|creation| creation.body[0]).collect())?,
        };
        Some(Self { resources, stream, names })
    }
}

/// The shortest range that has all `numbers`.
fn span(numbers: Vec<u32>) -> Option<Range<u32>> {
    Some(*numbers.iter().min()?..numbers.iter().max()? + 1)
}
