//! `cairn shell`

use std::process::ExitCode;

use anyhow::Result;

use super::context::Context;
use super::session::{BuildArgs, Session};
use super::stage::{Stage, StageArgs};
use crate::model::Limits;
use crate::sandbox::Exit;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stage: StageArgs,
    #[command(flatten)]
    build: BuildArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let session = Session::open(context, &args.build)?;
    let (limits, derivation) = match args.stage.find(&session)? {
        Stage::Failed(failure) => {
            note!("/build is as the failure left it; `sh -eu $CAIRN_SCRIPT` runs the script");
            (Limits::default(), failure.derivation)
        }
        Stage::Node { graph, node, .. } => {
            let derivation = session.build_inputs(&graph, node)?;
            note!("`sh -eu $CAIRN_SCRIPT` runs the script");
            (graph[node].limits, derivation)
        }
    };
    super::interrupt::cancel_on_hangup(session.cancel.clone())?;
    Ok(match session.builder().shell(&derivation, limits, &session.cancel)? {
        Exit::Code(code) => ExitCode::from(code as u8),
        _ => ExitCode::FAILURE,
    })
}
