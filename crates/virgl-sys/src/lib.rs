//! virglrenderer as a C library: our patches to it, how it is linked, and its render server.

pub mod render_server;
