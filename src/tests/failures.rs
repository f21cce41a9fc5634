//! A call of the library fails on one PE.

use std::process::Command;

use super::jobs::{HEAP_BYTES, NodeLayout, all_clusters, assert_all_equal, clusters, run, run_everywhere, settings};
use super::pattern::{PatternExchange, ring};
use super::pe::{TestPe, assert_same_bytes, data};
use crate::base::error::{Error, Result};
use crate::rma::SignalOp;
use crate::transport::threads::{self, LibraryCall, LibraryKind};
use crate::transport::{Atomic, Transport};

#[track_caller]
fn assert_injected<T>(result: Result<T>) {
    let error = result.err().expect("the call has succeeded");
    assert!(error.to_string().contains("an injected failure"), "{error}");
}

/// Runs `program` with every PE on a node of its own, so that each transfer goes by the library.
fn run_between_nodes(libraries: &[LibraryKind], program: fn(&TestPe)) {
    for &library in libraries {
        for cluster in clusters(NodeLayout::OnePePerNode, library) {
            run(&cluster, program);
        }
    }
}

#[test]
fn a_window_that_one_pe_cannot_have_fails_the_start_on_all() {
    // The first window is the bootstrap channel's, whose failure nobody can be told of.
    for (cluster, successes) in all_clusters().zip([1, 2].into_iter().cycle()) {
        let errors = threads::run(&cluster, move |transport| {
            if transport.my_pe().0 == 1 {
                transport.faults().inject(LibraryCall::Window, successes);
            }
            let error = TestPe::start(transport, settings()).err().unwrap();
            let pe = TestPe::start(transport, settings()).unwrap();
            pe.assert_job_works();
            pe.finish().unwrap();
            error
        });
        assert!(matches!(&errors[0], Error::Collective(text) if text.contains("an injected failure")), "{}", errors[0]);
        assert_all_equal(&cluster, &errors);
    }
}

#[test]
fn a_failed_quiet_fails_the_sync_round_on_all_and_loses_no_block() {
    run_everywhere(|pe| {
        let rounds: [fn(&TestPe) -> Result<()>; 2] = [|pe| pe.barrier(), |pe| pe.allocate(8).map(drop)];
        for round in rounds {
            let old = pe.allocate(HEAP_BYTES).unwrap();
            pe.put(old, &[0xff; 500], pe.right()).unwrap();
            pe.free(old);
            if pe.is_odd_one() {
                pe.faults().inject(LibraryCall::Quiet, 0);
            }
            assert_injected(round(pe));

            let new = pe.allocate(HEAP_BYTES).unwrap();
            new.part(0, 500).write(&[1; 500]);
            pe.barrier().unwrap();
            assert_same_bytes(&new.part(0, 500).read(), &[1; 500]);
            pe.free(new);
        }
    });
}

#[test]
fn a_failed_one_sided_call_is_an_error_on_its_pe_alone_and_has_no_effect() {
    run_between_nodes(&[LibraryKind::Mpi, LibraryKind::OpenShmem], |pe| {
        let buffer = pe.allocate_zeroed(64);
        let signal = pe.allocate_signals(1).unwrap();
        if pe.is_odd_one() {
            pe.faults().inject(LibraryCall::Transfer, 0);
            assert_injected(pe.put(buffer, &[1; 64], pe.right()));
            pe.faults().inject(LibraryCall::Transfer, 0);
            assert_injected(pe.get(buffer, pe.right()));
            pe.faults().inject(LibraryCall::Atomic, 0);
            assert_injected(pe.atomic(buffer, Atomic::Add(1), pe.right()));
            // A signal must not go without its data, or before it.
            for call in [LibraryCall::Transfer, LibraryCall::Fence] {
                pe.faults().inject(call, 0);
                assert_injected(pe.put_signal(buffer, &[0; 64], signal, SignalOp::Add(1), pe.right()));
            }
            pe.faults().inject(LibraryCall::Quiet, 0);
            assert_injected(pe.quiet());
        }
        pe.barrier().unwrap();
        assert_same_bytes(&buffer.read(), &[0; 64]);
        assert_eq!(signal.read_word(), 0);
    });
}

#[test]
fn a_failure_while_a_lease_is_taken_holds_no_memory_for_ever() {
    run_between_nodes(&[LibraryKind::Mpi], |pe| {
        // The calls are those that raise the count, check the handle, and put the data.
        for (call, successes) in [(LibraryCall::Atomic, 0), (LibraryCall::Transfer, 0), (LibraryCall::Transfer, 1)] {
            let buffer = pe.allocate_asymmetric(HEAP_BYTES / 4 * 3).expect("the last buffer's memory is free again");
            let words = pe.allgather(&[pe.reference_to(buffer)]).unwrap()[pe.right()];
            if pe.is_odd_one() {
                pe.faults().inject(call, successes);
                assert_injected(pe.put_by_reference(&words, 0, &[0; 8]));
            }
            pe.put_by_reference(&words, 0, &data(&[pe.me], 8)).unwrap();
            pe.barrier().unwrap();
            assert_same_bytes(&buffer.word(0).read(), &data(&[pe.left()], 8));
            pe.free(buffer);
            pe.barrier().unwrap();
        }
        pe.allocate(HEAP_BYTES).unwrap();
    });
}

#[test]
fn a_failure_to_give_leases_up_reaches_all_and_is_made_good_in_the_next_round() {
    run_between_nodes(&[LibraryKind::Mpi], |pe| {
        // Three of these fill the asymmetric arena.
        const BYTES: usize = HEAP_BYTES / 4;
        let buffers = [(); 3].map(|()| pe.allocate_asymmetric(BYTES).unwrap());
        let references = pe.allgather(&buffers.map(|buffer| pe.reference_to(buffer))).unwrap();
        let leased = &references[3 * pe.right()..][..3];
        for words in leased {
            pe.put_by_reference(words, 0, &[1]).unwrap();
        }
        pe.barrier().unwrap();
        for buffer in buffers {
            pe.free(buffer);
        }
        if pe.is_odd_one() {
            pe.faults().inject(LibraryCall::Atomic, 0);
        }
        assert_injected(pe.barrier());
        pe.barrier().unwrap();
        for words in leased {
            assert!(matches!(pe.put_by_reference(words, 0, &[1]), Err(Error::Freed(_))));
        }
        // A use of a stale reference raises the count for a moment.
        pe.barrier().unwrap();
        // Only the block whose count could not be lowered stays held.
        let regained = std::iter::from_fn(|| pe.allocate_asymmetric(BYTES)).count();
        assert_eq!(regained, if pe.left() == pe.odd_one() { 2 } else { 3 });
    });
}

#[test]
fn a_wait_that_has_failed_can_be_repeated() {
    for (library, call) in
        [(LibraryKind::Mpi, LibraryCall::TestMessage), (LibraryKind::OpenShmem, LibraryCall::Transfer)]
    {
        for cluster in clusters(NodeLayout::OnePePerNode, library) {
            run(&cluster, move |pe| {
                let mut exchange = PatternExchange::committed(pe, &ring(pe.n_pes, 0, 100));
                exchange.start().unwrap();
                if pe.is_odd_one() {
                    pe.faults().inject(call, 0);
                    assert_injected(exchange.wait());
                }
                exchange.wait().unwrap();
                exchange.run_steps(2);
            });
        }
    }
}

#[test]
fn an_exchange_whose_start_has_failed_can_only_be_replaced() {
    for (library, call) in [(LibraryKind::Mpi, LibraryCall::StartMessage), (LibraryKind::OpenShmem, LibraryCall::Post)]
    {
        for cluster in clusters(NodeLayout::OnePePerNode, library) {
            run(&cluster, move |pe| {
                let mut broken = PatternExchange::committed(pe, &ring(pe.n_pes, 0, 100));
                // It fails on every PE, since a start is not collective, and the neighbours would wait.
                pe.faults().inject(call, usize::from(library == LibraryKind::Mpi));
                assert_injected(broken.start());
                assert!(matches!(broken.exchange.start(), Err(Error::Argument(_))));
                assert!(matches!(broken.exchange.wait(), Err(Error::Argument(_))));
                broken.free();
                // The receive that the broken one has left posted must not take the new one's messages.
                PatternExchange::committed(pe, &ring(pe.n_pes, 0, 100)).run_steps(3);
            });
        }
    }
}

/// That ends the process, so the test runs itself again as a child.
#[test]
fn a_lost_message_of_a_collective_call_ends_the_job() {
    const IN_CHILD: &str = "TEST_IS_CHILD";
    if std::env::var_os(IN_CHILD).is_some() {
        return run_between_nodes(&[LibraryKind::Mpi], |pe| {
            if pe.is_odd_one() {
                pe.faults().inject(LibraryCall::StartMessage, 0);
            }
            let _ = pe.barrier();
        });
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let child = Command::new(std::env::current_exe().unwrap()).args(["--exact", &name]).env(IN_CHILD, "1").output();
    let child = child.unwrap();
    let errors = String::from_utf8_lossy(&child.stderr);
    assert_eq!(child.status.code(), Some(1), "{errors}");
    assert!(errors.contains("can't reach the other PEs, which ends the job: an injected failure"), "{errors}");
}
