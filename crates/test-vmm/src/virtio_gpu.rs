//! The numbers of virtio-gpu, under the specification's names less their `VIRTIO_GPU_` prefix.

pub const CMD_GET_DISPLAY_INFO: u32 = 0x100;
pub const CMD_RESOURCE_CREATE_2D: u32 = 0x101;
pub const CMD_RESOURCE_UNREF: u32 = 0x102;
pub const CMD_SET_SCANOUT: u32 = 0x103;
pub const CMD_RESOURCE_FLUSH: u32 = 0x104;
pub const CMD_TRANSFER_TO_HOST_2D: u32 = 0x105;
pub const CMD_RESOURCE_ATTACH_BACKING: u32 = 0x106;
pub const CMD_RESOURCE_DETACH_BACKING: u32 = 0x107;
pub const CMD_GET_CAPSET_INFO: u32 = 0x108;
pub const CMD_GET_CAPSET: u32 = 0x109;
pub const CMD_GET_EDID: u32 = 0x10a;
pub const CMD_RESOURCE_CREATE_BLOB: u32 = 0x10c;
pub const CMD_SET_SCANOUT_BLOB: u32 = 0x10d;

pub const CMD_CTX_CREATE: u32 = 0x200;
pub const CMD_CTX_DESTROY: u32 = 0x201;
pub const CMD_CTX_ATTACH_RESOURCE: u32 = 0x202;
pub const CMD_CTX_DETACH_RESOURCE: u32 = 0x203;
pub const CMD_RESOURCE_CREATE_3D: u32 = 0x204;
pub const CMD_TRANSFER_TO_HOST_3D: u32 = 0x205;
pub const CMD_TRANSFER_FROM_HOST_3D: u32 = 0x206;
pub const CMD_SUBMIT_3D: u32 = 0x207;
pub const CMD_RESOURCE_MAP_BLOB: u32 = 0x208;
pub const CMD_RESOURCE_UNMAP_BLOB: u32 = 0x209;

pub const CMD_UPDATE_CURSOR: u32 = 0x300;
pub const CMD_MOVE_CURSOR: u32 = 0x301;

pub const RESP_OK_NODATA: u32 = 0x1100;
pub const RESP_OK_DISPLAY_INFO: u32 = 0x1101;
pub const RESP_OK_EDID: u32 = 0x1104;
pub const RESP_OK_MAP_INFO: u32 = 0x1106;

pub const RESP_ERR_UNSPEC: u32 = 0x1200;
pub const RESP_ERR_OUT_OF_MEMORY: u32 = 0x1201;
pub const RESP_ERR_INVALID_SCANOUT_ID: u32 = 0x1202;
pub const RESP_ERR_INVALID_RESOURCE_ID: u32 = 0x1203;
pub const RESP_ERR_INVALID_CONTEXT_ID: u32 = 0x1204;
pub const RESP_ERR_INVALID_PARAMETER: u32 = 0x1205;

pub const FLAG_FENCE: u32 = 1 << 0;
pub const FLAG_INFO_RING_IDX: u32 = 1 << 1;

pub const BLOB_MEM_GUEST: u32 = 1;
pub const BLOB_MEM_HOST3D: u32 = 2;
pub const BLOB_FLAG_USE_MAPPABLE: u32 = 1 << 0;
pub const BLOB_FLAG_USE_SHAREABLE: u32 = 1 << 1;

pub const CAPSET_VENUS: u32 = 4;
pub const FORMAT_B8G8R8X8_UNORM: u32 = 2;
pub const MAX_SCANOUTS: usize = 16;

/// The index of `controlq`.
pub const CONTROL_QUEUE: usize = 0;
/// The index of `cursorq`.
pub const CURSOR_QUEUE: usize = 1;
