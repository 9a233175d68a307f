//! Finds the EBS volume under a directory. On Nitro instances its id is the NVMe device's serial number.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, bail};
use rustix::fs::{major, minor};

pub fn holding(directory: &Path) -> anyhow::Result<String> {
    let device = fs::metadata(directory).with_context(|| format!("cannot read {}", directory.display()))?.dev() as _;
    behind(Path::new(&format!("/sys/dev/block/{}:{}", major(device), minor(device))))
        .with_context(|| format!("cannot tell the EBS volume of {}: give its id, vol-...", directory.display()))
}

/// `device` is a block device's directory in sysfs.
pub(super) fn behind(device: &Path) -> anyhow::Result<String> {
    let device = device.canonicalize().context("it is not on a block device")?;
    if device.join("partition").exists() {
        return behind(&device.join(".."));
    }
    match fs::read_dir(device.join("slaves")).into_iter().flatten().flatten().collect::<Vec<_>>().as_slice() {
        [] => {}
        [lower] => return behind(&lower.path()),
        _ => bail!("it spans several devices, which only --snapshot command can snapshot together"),
    }
    let serial = fs::read_to_string(device.join("device/serial")).context("its device has no serial number")?;
    let digits = serial.trim().strip_prefix("vol").context("its device is not an EBS volume")?;
    Ok(format!("vol-{}", digits.trim_start_matches('-')))
}
