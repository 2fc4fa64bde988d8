//! OCI image archives, made without a container engine.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::architecture::Architecture::{self, Amd64};
use crate::rootfs::RootFs;

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// An image of one layer for each architecture.
pub struct Image {
    roots: Vec<(Architecture, RootFs)>,
    entrypoint: &'static [&'static str],
    arguments: &'static [&'static str],
}

impl Image {
    /// The agent's image, which holds nothing but `cgwarden` and any libraries that it needs.
    pub fn agent(binaries: &[(Architecture, impl AsRef<Path>)]) -> Result<Self> {
        let mut roots = Vec::new();
        for (architecture, cgwarden) in binaries {
            let mut root = RootFs::default();
            root.add_program("cgwarden", cgwarden.as_ref())?;
            roots.push((*architecture, root));
        }
        Ok(Self { roots, entrypoint: &["/bin/cgwarden"], arguments: &["daemon"] })
    }

    /// The image of the test pods. Left to itself it idles, as a pod's sandbox does.
    pub fn workload(workload: &Path, busybox: &Path) -> Result<Self> {
        let mut root = RootFs::default();
        root.add_program("workload", workload)?;
        root.add_program("busybox", busybox)?;
        Ok(Self {
            roots: vec![(Amd64, root)],
            entrypoint: &[],
            arguments: &["busybox", "sleep", "1000000"],
        })
    }

    /// An image that stands in for Kubernetes' own.
    pub fn scheduler(kube_scheduler: &Path) -> Result<Self> {
        let mut root = RootFs::default();
        root.add_program("kube-scheduler", kube_scheduler)?;
        // It needs no library, so `ldd` does not name the loader that it does need.
        root.add(LOADER, fs::read(LOADER)?);
        Ok(Self { roots: vec![(Amd64, root)], entrypoint: &[], arguments: &[] })
    }

    /// Writes it as `repository:tag`, and returns its digest. The same files give the same bytes.
    pub fn write(&self, repository: &str, tag: &str, path: &Path) -> Result<String> {
        let mut layout = RootFs::default();
        let mut blob = |kind: &str, bytes: Vec<u8>| {
            let (digest, size) = (hex::encode(Sha256::digest(&bytes)), bytes.len());
            layout.add(&format!("blobs/sha256/{digest}"), bytes);
            json!({
                "mediaType": format!("application/vnd.oci.image.{kind}"),
                "digest": format!("sha256:{digest}"),
                "size": size,
            })
        };
        let bytes = |document: Value| document.to_string().into_bytes();

        let mut manifests = Vec::new();
        for (architecture, root) in &self.roots {
            let layer = blob("layer.v1.tar", root.write_tar(Vec::new())?);
            let config = json!({
                "architecture": architecture.name(),
                "os": "linux",
                "config": { "Entrypoint": self.entrypoint, "Cmd": self.arguments, "Env": ["PATH=/bin"] },
                "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
            });
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": "application/vnd.oci.image.manifest.v1+json",
                "config": blob("config.v1+json", bytes(config)),
                "layers": [layer],
            });
            let mut manifest = blob("manifest.v1+json", bytes(manifest));
            manifest["platform"] = json!({ "architecture": architecture.name(), "os": "linux" });
            manifests.push(manifest);
        }
        let index = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.index.v1+json",
            "manifests": manifests,
        });
        let mut index = blob("index.v1+json", bytes(index));
        index["annotations"] = json!({
            "io.containerd.image.name": format!("{repository}:{tag}"),
            "org.opencontainers.image.ref.name": tag,
        });
        layout.add("index.json", bytes(json!({ "schemaVersion": 2, "manifests": [index] })));
        layout.add("oci-layout", bytes(json!({ "imageLayoutVersion": "1.0.0" })));
        layout.write_tar(File::create(path)?)?;
        Ok(index["digest"].as_str().unwrap_or_default().to_owned())
    }
}
