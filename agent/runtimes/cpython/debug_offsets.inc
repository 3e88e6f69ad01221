// scripts/runtime-layouts writes this from debug_offsets.txt.
{.version=313, .runtime_interpreter=40, .interpreter_threads=72, .thread_next=168, .thread_id=192,
 .thread_frame=184, .frame_code=240, .frame_previous=232, .frame_instruction=248, .frame_owner=264,
 .code_file=280, .code_name=296, .code_lines=304, .code_first_line=312, .code_instructions=344},
{.version=314, .runtime_interpreter=40, .interpreter_threads=72, .thread_next=192, .thread_id=216,
 .thread_frame=208, .frame_code=264, .frame_previous=256, .frame_instruction=272, .frame_owner=288,
 .frame_copy_index=304, .code_file=320, .code_name=336, .code_lines=344, .code_first_line=352,
 .code_instructions=384, .code_copies=392},
