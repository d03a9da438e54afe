//! Settings come from flags, then `TARN_*` variables, then `tarn.toml` in the current folder.

use tarn_catalog::Catalog;
use tarn_table::{Error, Result, RuntimeBuilder, parse_size};

use crate::arguments::SettingFlags;

const FILE: &str = "tarn.toml";
const MIN_MEMORY_LIMIT: usize = 16 << 20;

pub(crate) struct Settings {
    pub(crate) warehouse: String,
    memory_limit: Option<usize>,
}

impl Settings {
    pub(crate) fn resolve(flags: SettingFlags) -> Result<Self> {
        let file: SettingFlags = match std::fs::read_to_string(FILE) {
            Ok(text) => toml::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|cause| Error::invalid(format!("{FILE}: {}", cause.to_string().trim_end())))?,
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => SettingFlags::default(),
            Err(cause) => return Err(Error::io(format!("read {FILE}"), cause)),
        };
        let memory_limit = flags.memory_limit.or(file.memory_limit).map(|text| {
            let size = parse_size(&text).filter(|size| *size >= MIN_MEMORY_LIMIT);
            size.ok_or_else(|| {
                Error::invalid(format!("the memory limit cannot be '{text}'"))
                    .with_help("give a whole size of 16MB or more, such as 512MB or 4GB")
            })
        });
        Ok(Self {
            warehouse: flags.warehouse.or(file.warehouse).unwrap_or_else(|| "warehouse".into()),
            memory_limit: memory_limit.transpose()?,
        })
    }

    pub(crate) fn open_catalog(&self, runtime: RuntimeBuilder) -> Result<Catalog> {
        let runtime =
            self.memory_limit.into_iter().fold(runtime, |builder, bytes| builder.memory_limit(bytes));
        Catalog::open(&self.warehouse, runtime.build()?)
    }
}
