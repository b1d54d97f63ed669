from trace_lib.cli import main

if __name__ == "__main__":
    main(prog_name="trace-lib")
