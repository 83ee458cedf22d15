//! Speaking Venus's wire protocol, as a guest's Vulkan driver does, to see whether Vulkan works.
//!
//! On the wire all is 32-bit words. A pointer is a 64-bit flag before what it points at, an array is
//! a 64-bit length before its elements, and the caller chooses the 64-bit id of each new object. A
//! structure begins with its type and a pointer to the next.

use anyhow::{Result, ensure};

const CREATE_INSTANCE: u32 = 0;
const DESTROY_INSTANCE: u32 = 1;
const ENUMERATE_PHYSICAL_DEVICES: u32 = 2;
const GET_PROPERTIES: u32 = 6;
const GET_MEMORY_PROPERTIES: u32 = 8;
const CREATE_DEVICE: u32 = 11;
const DESTROY_DEVICE: u32 = 12;
const ALLOCATE_MEMORY: u32 = 21;
const FREE_MEMORY: u32 = 22;
const SET_REPLY_STREAM: u32 = 178;
const WANT_REPLY: u32 = 1;
const CPU: u32 = 4;
const HOST_VISIBLE_AND_COHERENT: u32 = 0b110;

pub const NULL: &[u32] = &[0, 0];
pub const SOME: &[u32] = &[1, 0];
/// A count of none, and its array.
pub const NONE: &[u32] = &[0, 0, 0];
const INSTANCE: &[u32] = &[1, 0];
const PHYSICAL_DEVICE: &[u32] = &[2, 0];
const SECOND_PHYSICAL_DEVICE: &[u32] = &[3, 0];
pub const DEVICE: &[u32] = &[4, 0];
/// It is also the id of the blob that exports the memory. Larger ids are free.
pub const MEMORY_ID: u32 = 5;
pub const MEMORY: &[u32] = &[MEMORY_ID, 0];
pub const REPLY_BYTES: u32 = 4096;

pub const NO_DRIVER: &str = "the host has no Vulkan driver for this renderer; install the packages libvulkan1 and mesa-vulkan-drivers";
pub const REBUILD: &str = "run scripts/setup and `cargo clean`, and build again";
pub const OPAQUE_MEMORY: &str =
    "the Vulkan driver exports memory that no other program can map; use one of Mesa's";
const OTHER_DEVICES: &str = "the guest would see other Vulkan devices too; that takes Mesa 23's device-select layer to prevent";

/// Whether a reason for having no Vulkan is that the host lacks something, and not that it is broken.
pub fn is_lack(problem: &str) -> bool {
    [NO_DRIVER, REBUILD, OPAQUE_MEMORY, OTHER_DEVICES].iter().any(|lack| problem.contains(lack))
}

/// A Vulkan context, with a blob of [`REPLY_BYTES`].
pub trait Context {
    fn reply_blob(&self) -> u32;
    /// Runs the stream to its end, and returns what is in the blob then.
    fn run(&mut self, stream: &mut [u32]) -> Result<Vec<u32>>;
}

/// The one Vulkan device that a guest would see.
pub struct Device<C> {
    pub context: C,
    pub name: String,
    pub is_cpu: bool,
    /// The PCI vendor and device.
    pub model: [u32; 2],
}

fn ask(context: &mut impl Context, command: u32, arguments: &[&[u32]]) -> Result<Vec<u32>> {
    let rewind = [&[SET_REPLY_STREAM, 0], SOME, &[context.reply_blob(), 0, 0, REPLY_BYTES, 0]];
    let mut stream = [rewind.concat(), vec![command, WANT_REPLY], arguments.concat()].concat();
    Ok(context.run(&mut stream)?.split_off(1))
}

fn has_worked(reply: &[u32]) -> bool {
    reply[0].cast_signed() >= 0
}

impl<C: Context> Device<C> {
    pub fn find(mut context: C) -> Result<Self> {
        let info = [SOME, &[1], NULL, &[0], NULL, NONE, NONE].concat();
        let instance = ask(&mut context, CREATE_INSTANCE, &[&info, NULL, SOME, INSTANCE])?;
        ensure!(has_worked(&instance), NO_DRIVER);
        let room = [INSTANCE, SOME, &[2], &[2, 0], PHYSICAL_DEVICE, SECOND_PHYSICAL_DEVICE];
        let list = ask(&mut context, ENUMERATE_PHYSICAL_DEVICES, &room)?;
        // The result and a pointer come before the count.
        let count = list[3];
        ensure!(has_worked(&list) && count > 0, NO_DRIVER);
        ensure!(count == 1, OTHER_DEVICES);
        let properties = ask(&mut context, GET_PROPERTIES, &[PHYSICAL_DEVICE, SOME])?;
        // A pointer and two versions come first, then the vendor, the device, its type and its name.
        let name: &[u8] = bytemuck::cast_slice(&properties[9..][..64]);
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(Self {
            context,
            name: String::from_utf8_lossy(name).into_owned(),
            is_cpu: properties[6] == CPU,
            model: [properties[4], properties[5]],
        })
    }

    /// Makes [`DEVICE`], with one queue, and [`MEMORY`], which a guest could map.
    pub fn open(&mut self, memory_bytes: u32) -> Result<()> {
        let room = [PHYSICAL_DEVICE, SOME, &[32, 0], &[16, 0]];
        let memory = ask(&mut self.context, GET_MEMORY_PROPERTIES, &room)?;
        let mut types = memory[5..].chunks(2).take(memory[2].min(32) as usize);
        let is_mappable =
            |kind: &[u32]| kind[0] & HOST_VISIBLE_AND_COHERENT == HOST_VISIBLE_AND_COHERENT;
        let kind = types.position(is_mappable).unwrap_or(0) as u32;

        let queue = [&[2], NULL, &[0, 0, 1], &[1, 0], &[1f32.to_bits()]].concat();
        let info = [SOME, &[3], NULL, &[0, 1], &[1, 0], &queue, NONE, NONE, NULL].concat();
        self.call(CREATE_DEVICE, &[PHYSICAL_DEVICE, &info, NULL, SOME, DEVICE])?;
        let allocation = [SOME, &[5], NULL, &[memory_bytes, 0, kind]].concat();
        self.call(ALLOCATE_MEMORY, &[DEVICE, &allocation, NULL, SOME, MEMORY])
    }

    pub fn close(&mut self) -> Result<()> {
        self.tell(FREE_MEMORY, &[DEVICE, MEMORY, NULL])?;
        self.tell(DESTROY_DEVICE, &[DEVICE, NULL])?;
        self.tell(DESTROY_INSTANCE, &[INSTANCE, NULL])
    }

    /// For a command with a `VkResult`.
    pub fn call(&mut self, command: u32, arguments: &[&[u32]]) -> Result<()> {
        let reply = ask(&mut self.context, command, arguments)?;
        let (name, result) = (&self.name, reply[0].cast_signed());
        ensure!(has_worked(&reply), "the Vulkan device {name} does not work (VkResult {result})");
        Ok(())
    }

    /// For a command without one.
    pub fn tell(&mut self, command: u32, arguments: &[&[u32]]) -> Result<()> {
        ask(&mut self.context, command, arguments).map(drop)
    }
}
