//! What a team shares with all the teams that are split from it: the library below, and the resources of that library.

use std::sync::{Arc, OnceLock};

use super::exchanges::LiveExchanges;
use super::instruments::Instruments;
use super::status::ContextStatus;
use super::tags::Tags;
use super::window_memory::WindowMemory;
use crate::base::error::Result;
use crate::base::ids::DeviceId;
use crate::device::unhooked;
use crate::diag::team_name::Numbering;
use crate::settings::Settings;
use crate::settings::value::GpuMpi;
use crate::sys::locks::Mutex;
use crate::transport::Segment;
use crate::transport::point_to_point::PointToPoint;

/// The processes of a context have *ranks*, which are their numbers in its first team, and in its library.
pub struct TeamContext {
    pub status: &'static ContextStatus,
    pub settings: &'static Settings,
    pub instruments: Instruments,
    pub numbering: Numbering,
    /// The library's messages between the ranks, if it has any.
    pub point_to_point: Option<Arc<dyn PointToPoint>>,
    /// Whether the messages of every rank may lie in the memory of a device that only OpenMP reaches. Exchanges then go by messages
    /// on a node too, which spares them a copy to the host and one back.
    pub sends_device_memory: bool,
    /// The window in host memory in which the program's own data may lie, so that a neighbour can read it with no staging.
    pub data_window: Option<&'static Segment>,
    /// Memory in a window, which each PE allocates alone.
    pub window_memory: OnceLock<WindowMemory>,
    pub exchanges: Arc<Mutex<LiveExchanges>>,
    pub tags: Arc<Mutex<Tags>>,
}

impl TeamContext {
    /// A context with no windows.
    pub fn new(
        status: &'static ContextStatus,
        settings: &'static Settings,
        instruments: Instruments,
        numbering: Numbering,
        point_to_point: Option<Arc<dyn PointToPoint>>,
    ) -> Self {
        Self {
            status,
            settings,
            instruments,
            numbering,
            point_to_point,
            sends_device_memory: false,
            data_window: None,
            window_memory: OnceLock::new(),
            exchanges: Arc::default(),
            tags: Arc::default(),
        }
    }

    /// Whether messages may lie in the memory of `device`, which only OpenMP reaches.
    pub fn sends_memory_of(&self, device: DeviceId) -> Result<bool> {
        Ok(self.sends_device_memory
            && (self.settings.gpu_mpi == GpuMpi::Always || unhooked::examine(device)?.is_amd_gpu()))
    }
}
