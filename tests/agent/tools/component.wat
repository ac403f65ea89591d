;; A tool that does what the first letter of its arguments says, and otherwise gives them back.
(component
  (import "broker" (func $broker (param "request" string) (result string)))
  (import "wasi:io/poll@0.2.0" (instance $poll
    (export "pollable" (type $pollable (sub resource)))
    (export "[method]pollable.block" (func (param "self" (borrow $pollable))))))
  (alias export $poll "pollable" (type $pollable))
  (import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
    (export "pollable" (type $ready (eq $pollable)))
    (export "subscribe-duration" (func (param "when" u64) (result (own $ready))))))

  (core module $heap
    (memory (export "memory") 8)
    ;; One string at a time is enough.
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 64)))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))
  (core func $broker (canon lower (func $broker) (memory $memory) (realloc $realloc)))
  (core func $block (canon lower (func $poll "[method]pollable.block")))
  (core func $after (canon lower (func $clock "subscribe-duration")))

  (core module $main
    (import "host" "memory" (memory $memory 8))
    (import "host" "broker" (func $broker (param i32 i32 i32)))
    (import "host" "block" (func $block (param i32)))
    (import "host" "after" (func $after (param i64) (result i32)))
    (memory $second 0)
    (memory $third 0)
    (table $table 0 funcref)
    (global $calls (mut i32) (i32.const 0))

    (func $string (param $at i32) (param $length i32) (result i32)
      (i32.store (i32.const 0) (local.get $at))
      (i32.store (i32.const 4) (local.get $length))
      (i32.const 0))
    (func $recurse (call $recurse) (call $recurse))
    (func $grown (param i32) (if (i32.eq (local.get 0) (i32.const -1)) (then unreachable)))
    ;; Whether the arguments start with this letter.
    (func $is (param i32) (result i32) (i32.eq (i32.load8_u (i32.const 64)) (local.get 0)))

    (func (export "run") (param $at i32) (param $length i32) (result i32)
      ;; A: ask the broker, and give its answer
      (if (call $is (i32.const 65)) (then
        (call $broker (local.get $at) (local.get $length) (i32.const 0))
        (return (i32.const 0))))
      ;; C: count the calls of this instance
      (if (call $is (i32.const 67)) (then
        (global.set $calls (i32.add (global.get $calls) (i32.const 1)))
        (i32.store8 (local.get $at) (i32.add (global.get $calls) (i32.const 48)))))
      ;; G: grow one memory for ever
      (if (call $is (i32.const 71)) (then
        (loop (call $grown (memory.grow $memory (i32.const 16))) (br 0))))
      ;; H: give a string of 300,000 bytes
      (if (call $is (i32.const 72)) (then
        (return (call $string (i32.const 64) (i32.const 300000)))))
      ;; I: give a string of 200 MiB
      (if (call $is (i32.const 73)) (then
        (call $grown (memory.grow $memory (i32.const 3200)))
        (return (call $string (i32.const 64) (i32.const 0xc800000)))))
      ;; L: ask, then loop
      (if (call $is (i32.const 76)) (then
        (call $broker (local.get $at) (local.get $length) (i32.const 0))
        (loop (br 0))))
      ;; M: grow three memories by 200 MiB each
      (if (call $is (i32.const 77)) (then
        (call $grown (memory.grow $memory (i32.const 3200)))
        (call $grown (memory.grow $second (i32.const 3200)))
        (call $grown (memory.grow $third (i32.const 3200)))))
      ;; Q: ask with a string of 300,000 bytes
      (if (call $is (i32.const 81)) (then
        (call $broker (i32.const 64) (i32.const 300000) (i32.const 0))))
      ;; R: recurse
      (if (call $is (i32.const 82)) (then (call $recurse)))
      ;; S: ask, then sleep for an hour
      (if (call $is (i32.const 83)) (then
        (call $broker (local.get $at) (local.get $length) (i32.const 0))
        (call $block (call $after (i64.const 3_600_000_000_000)))))
      ;; T: grow a table by 400 MB
      (if (call $is (i32.const 84)) (then
        (call $grown (table.grow $table (ref.null func) (i32.const 50_000_000)))))
      ;; U: trap
      (if (call $is (i32.const 85)) (then unreachable))
      ;; X: give bytes that are not UTF-8
      (if (call $is (i32.const 88)) (then (i32.store8 (local.get $at) (i32.const 255))))
      (call $string (local.get $at) (local.get $length))))

  (core instance $main (instantiate $main (with "host" (instance
    (export "memory" (memory $memory))
    (export "broker" (func $broker))
    (export "block" (func $block))
    (export "after" (func $after))))))
  (func (export "run") (param "arguments" string) (result string)
    (canon lift (core func $main "run") (memory $memory) (realloc $realloc))))
