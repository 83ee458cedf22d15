//! Speaking Venus's wire protocol, as a guest's Vulkan driver does, to see whether Vulkan works.
//!
//! On the wire all is 32-bit words. A pointer is a 64-bit flag before what it points at, an array is
//! a 64-bit length before its elements, and the caller chooses the 64-bit id of each new object. A
//! structure begins with its type and a pointer to the next.

use anyhow::{Result, ensure};

/// Venus's numbers for commands: `VK_COMMAND_TYPE_`.
mod command {
    pub const CREATE_INSTANCE: u32 = 0;
    pub const DESTROY_INSTANCE: u32 = 1;
    pub const ENUMERATE_PHYSICAL_DEVICES: u32 = 2;
    pub const GET_PHYSICAL_DEVICE_PROPERTIES: u32 = 6;
    pub const GET_PHYSICAL_DEVICE_MEMORY_PROPERTIES: u32 = 8;
    pub const CREATE_DEVICE: u32 = 11;
    pub const DESTROY_DEVICE: u32 = 12;
    pub const ALLOCATE_MEMORY: u32 = 21;
    pub const FREE_MEMORY: u32 = 22;
    pub const SET_REPLY_COMMAND_STREAM: u32 = 178;
}

/// The types of structures: `VK_STRUCTURE_TYPE_`.
mod structure {
    pub const INSTANCE_CREATE_INFO: u32 = 1;
    pub const DEVICE_QUEUE_CREATE_INFO: u32 = 2;
    pub const DEVICE_CREATE_INFO: u32 = 3;
    pub const MEMORY_ALLOCATE_INFO: u32 = 5;
}

const NO_FLAGS: u32 = 0;
const VK_COMMAND_GENERATE_REPLY_BIT: u32 = 1;
const VK_PHYSICAL_DEVICE_TYPE_CPU: u32 = 4;
const VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT: u32 = 1 << 1;
const VK_MEMORY_PROPERTY_HOST_COHERENT_BIT: u32 = 1 << 2;
const VK_MAX_MEMORY_TYPES: u32 = 32;
const VK_MAX_MEMORY_HEAPS: u32 = 16;
const VK_MAX_PHYSICAL_DEVICE_NAME_SIZE: usize = 256;

/// A null pointer.
pub const NULL: &[u32] = &[0, 0];
/// A pointer that is not null. What it points at follows.
pub const SOME: &[u32] = &[1, 0];
/// A count of 0, and its empty array.
pub const NONE: &[u32] = &[0, 0, 0];
/// A count of 1, and the length of its array. The one element follows.
const ONE: &[u32] = &[1, 1, 0];

const INSTANCE: &[u32] = &[1, 0];
const PHYSICAL_DEVICE: &[u32] = &[2, 0];
const SECOND_PHYSICAL_DEVICE: &[u32] = &[3, 0];
/// The handle of the `VkDevice` that [`Device::open`] makes.
pub const DEVICE: &[u32] = &[4, 0];
/// The id of [`MEMORY`], and so of the blob that exports it. Larger ids are free for the caller.
pub const MEMORY_ID: u32 = 5;
/// The handle of the `VkDeviceMemory` that [`Device::allocate`] makes.
pub const MEMORY: &[u32] = &[MEMORY_ID, 0];
/// The size of the blob into which Venus writes its replies.
pub const REPLY_BYTES: u32 = 4096;

/// A Venus context, which has a mappable blob of [`REPLY_BYTES`] for replies.
pub trait Context {
    /// The resource id of the blob for replies.
    fn reply_blob(&self) -> u32;
    /// Runs the stream to its end, and returns all the words that are in the blob then.
    fn run(&mut self, stream: &mut [u32]) -> Result<Vec<u32>>;
}

/// Why a context does not have exactly one Vulkan device.
#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error(
        "the host has no Vulkan driver for this renderer; install the packages libvulkan1 and mesa-vulkan-drivers"
    )]
    NoDriver,
    #[error(
        "the guest would see other Vulkan devices too; that takes Mesa 23's device-select layer to prevent"
    )]
    SeveralDevices,
    /// The context could not run a command.
    #[error(transparent)]
    Context(#[from] anyhow::Error),
}

/// The one Vulkan device that a guest would see.
pub struct Device<C> {
    pub context: C,
    pub name: String,
    /// Whether this is a software renderer.
    pub is_cpu: bool,
    /// The PCI vendor id and device id.
    pub model: [u32; 2],
}

/// Runs one command, and returns its reply without the first word, which repeats the command.
fn ask(context: &mut impl Context, command: u32, arguments: &[&[u32]]) -> Result<Vec<u32>> {
    let offset = [0, 0];
    let size = [REPLY_BYTES, 0];
    // Each reply is to go to the start of the blob.
    let mut stream = vec![command::SET_REPLY_COMMAND_STREAM, NO_FLAGS];
    stream.extend([SOME, &[context.reply_blob()], &offset, &size].concat());
    stream.extend([command, VK_COMMAND_GENERATE_REPLY_BIT]);
    stream.extend(arguments.concat());
    Ok(context.run(&mut stream)?.split_off(1))
}

/// The `VkResult` at the start of a reply. Errors are negative.
fn vk_result(reply: &[u32]) -> i32 {
    reply[0].cast_signed()
}

impl<C: Context> Device<C> {
    /// Makes a Vulkan instance in `context`, and looks at its one physical device.
    pub fn find(mut context: C) -> Result<Self, FindError> {
        // It names no application, no layers and no extensions.
        let info = [SOME, &[structure::INSTANCE_CREATE_INFO], NULL, &[NO_FLAGS], NULL, NONE, NONE];
        let arguments = [&info.concat(), NULL, SOME, INSTANCE];
        if vk_result(&ask(&mut context, command::CREATE_INSTANCE, &arguments)?) < 0 {
            return Err(FindError::NoDriver);
        }

        // Room for two is enough to tell one device from several.
        let arguments = [INSTANCE, SOME, &[2], &[2, 0], PHYSICAL_DEVICE, SECOND_PHYSICAL_DEVICE];
        let reply = ask(&mut context, command::ENUMERATE_PHYSICAL_DEVICES, &arguments)?;
        // The result and a pointer come before the count.
        let count = reply[3];
        if vk_result(&reply) < 0 || count == 0 {
            return Err(FindError::NoDriver);
        }
        if count > 1 {
            return Err(FindError::SeveralDevices);
        }

        let arguments = [PHYSICAL_DEVICE, SOME];
        let reply = ask(&mut context, command::GET_PHYSICAL_DEVICE_PROPERTIES, &arguments)?;
        // A pointer and two versions come before the ids, and the name's length before the name.
        let [vendor_id, device_id, device_type] = [reply[4], reply[5], reply[6]];
        let name = &bytemuck::cast_slice::<_, u8>(&reply[9..])[..VK_MAX_PHYSICAL_DEVICE_NAME_SIZE];
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(Self {
            context,
            name: String::from_utf8_lossy(name).into_owned(),
            is_cpu: device_type == VK_PHYSICAL_DEVICE_TYPE_CPU,
            model: [vendor_id, device_id],
        })
    }

    /// Makes [`DEVICE`], with one queue.
    pub fn open(&mut self) -> Result<()> {
        let family = 0;
        let priority = 1f32.to_bits();
        let queue =
            [&[structure::DEVICE_QUEUE_CREATE_INFO], NULL, &[NO_FLAGS, family], ONE, &[priority]];
        let header = [SOME, &[structure::DEVICE_CREATE_INFO], NULL, &[NO_FLAGS]];
        // It names no layers, no extensions and no features.
        let info = [&header.concat(), ONE, &queue.concat(), NONE, NONE, NULL].concat();
        self.call(command::CREATE_DEVICE, &[PHYSICAL_DEVICE, &info, NULL, SOME, DEVICE])
    }

    /// Allocates [`MEMORY`], which a guest could map.
    pub fn allocate(&mut self, bytes: u32) -> Result<()> {
        let memory_type = self.mappable_memory_type()?;
        let size = [bytes, 0];
        let info = [SOME, &[structure::MEMORY_ALLOCATE_INFO], NULL, &size, &[memory_type]].concat();
        self.call(command::ALLOCATE_MEMORY, &[DEVICE, &info, NULL, SOME, MEMORY])
    }

    /// The index of the first memory type that is host-visible and coherent, or else 0.
    fn mappable_memory_type(&mut self) -> Result<u32> {
        const MAPPABLE: u32 =
            VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
        let arguments =
            [PHYSICAL_DEVICE, SOME, &[VK_MAX_MEMORY_TYPES, 0], &[VK_MAX_MEMORY_HEAPS, 0]];
        let reply =
            ask(&mut self.context, command::GET_PHYSICAL_DEVICE_MEMORY_PROPERTIES, &arguments)?;
        // A pointer comes before the count, and the array's length before the types. A type is its
        // flags and its heap.
        let count = reply[2].min(VK_MAX_MEMORY_TYPES) as usize;
        let mut flags = reply[5..].iter().step_by(2).take(count);
        Ok(flags.position(|flags| flags & MAPPABLE == MAPPABLE).unwrap_or(0) as u32)
    }

    /// Destroys what [`Self::find`], [`Self::open`] and [`Self::allocate`] have made.
    pub fn close(&mut self) -> Result<()> {
        self.tell(command::FREE_MEMORY, &[DEVICE, MEMORY, NULL])?;
        self.tell(command::DESTROY_DEVICE, &[DEVICE, NULL])?;
        self.tell(command::DESTROY_INSTANCE, &[INSTANCE, NULL])
    }

    /// Runs a command that returns a `VkResult`, and fails if that is an error.
    pub fn call(&mut self, command: u32, arguments: &[&[u32]]) -> Result<()> {
        let result = vk_result(&ask(&mut self.context, command, arguments)?);
        ensure!(result >= 0, "the Vulkan device {} does not work (VkResult {result})", self.name);
        Ok(())
    }

    /// Runs a command that returns nothing.
    pub fn tell(&mut self, command: u32, arguments: &[&[u32]]) -> Result<()> {
        ask(&mut self.context, command, arguments).map(drop)
    }
}
