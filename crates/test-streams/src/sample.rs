//! A valid stream together with its resources, from a scene or from the recording of a real program.

use std::ops::Range;

use virtgpud_virgl::fields::{Description, ResourceId};
use virtgpud_virgl::packets;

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

/// A resource that is attached, and has a backing.
#[derive(Clone, Copy)]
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
                RESOURCE => resources.push(SampleResource::parse(entry)),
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

impl SampleResource {
    /// The resource as a recording has it.
    pub fn words(self) -> [u32; 12] {
        let Description {
            target,
            format,
            bind,
            width,
            height,
            depth,
            array_size,
            last_level,
            samples,
            flags,
        } = self.description;
        [
            self.id.0,
            target,
            format,
            bind,
            width,
            height,
            depth,
            array_size,
            last_level,
            samples,
            flags,
            self.backing_bytes,
        ]
    }

    fn parse(words: &[u32]) -> Self {
        let [
            id,
            target,
            format,
            bind,
            width,
            height,
            depth,
            array_size,
            last_level,
            samples,
            flags,
            backing_bytes,
        ] = words.try_into().expect("a resource has twelve words");
        let description = Description {
            target,
            format,
            bind,
            width,
            height,
            depth,
            array_size,
            last_level,
            samples,
            flags,
        };
        Self { id: ResourceId(id), description, backing_bytes }
    }
}

/// The shortest range that has all `numbers`.
fn span(numbers: Vec<u32>) -> Option<Range<u32>> {
    Some(*numbers.iter().min()?..numbers.iter().max()? + 1)
}
